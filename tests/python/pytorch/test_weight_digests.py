"""The digests and the watch by which the torch.compile backend notices that weights have changed."""

import pytest
import torch

from abreast import _torch_digest, _torch_weights
from abreast._torch_digest import words_of
from abreast._torch_weights import Watch, moment


@pytest.fixture(params=["on the host", "with operators"])
def digest_of(request, place, monkeypatch):
    """The second way is the GPU's. It runs on the CPU too, with groups small enough to split tensors."""
    if request.param == "on the host":
        return lambda tensors: _torch_digest.on_host([words_of(each.cpu()) for each in tensors], 3)
    monkeypatch.setattr(_torch_digest, "_GROUP_WORDS", 40_000)
    return lambda tensors: _torch_digest.with_operators([words_of(each.to(place)) for each in tensors])


def test_a_bit_counts_at_every_edge_of_a_tensor_or_a_block(digest_of):
    memory = torch.randint(256, [500_000], dtype=torch.uint8)
    tensors = memory.split([0, 1, 2, 6, 16_384, 0, 16_387, 400_000, 67_220])
    before = digest_of(tensors)
    assert digest_of([tensor.clone() for tensor in tensors]) == before  # these are aligned
    for tensor in filter(len, tensors):
        for index in {0, 8191, 8192, 16_383, 16_384, 65_536, 159_999, 160_000, len(tensor) - 1}:
            for bit in (1, 128) if index < len(tensor) else ():
                tensor[index] ^= bit
                assert digest_of(tensors) != before, (len(tensor), index)
                tensor[index] ^= bit
    assert digest_of(tensors) == before


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_changes_that_keep_every_sum_count(digest_of, dtype):
    weight = torch.eye(256, dtype=dtype)
    others = [weight, -weight, weight.flip(0), weight.roll(128, 0), weight.roll(2, 1)]
    assert len({digest_of([other]) for other in others}) == len(others)


def test_threads_give_the_same_digest():
    vectors = [words_of(torch.randn(size)) for size in (3_000_001, 5, 0, 1_000_000)]
    assert len({_torch_digest.on_host(vectors, threads) for threads in (1, 2, 64)}) == 1


LAYOUTS = {
    "a scalar": lambda x: x[1, 1],
    "one element with a stride": lambda x: x[1:2, 1],
    "transposed": lambda x: x.t(),
    "with gaps": lambda x: x[:, 1::2],
    "expanded": lambda x: x[1].expand(3, -1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bool], ids=str)
def test_a_watch_reads_a_weights_own_elements(layout, dtype, place):
    memory = torch.zeros(4, 6, dtype=dtype, device=place)
    weights = [LAYOUTS[layout](memory), memory[:0]]
    watch = Watch([weight.clone() for weight in weights], 0, 1)
    assert watch.holds(weights, moment([]))
    if layout != "transposed":
        memory[0, 2] = 1
    assert watch.holds(weights, moment([]))
    memory[1, 1] = 1
    assert not watch.holds(weights, moment([]))


def test_calls_share_a_reading_that_began_after_them(monkeypatch):
    weights, readings = [torch.ones(3)], []
    watch = Watch(weights, 0, 1)
    monkeypatch.setattr(
        _torch_weights, "digest", lambda *given: readings.append(1) or _torch_digest.digest(*given)
    )
    calls = [moment([]) for _ in range(8)]
    assert all(watch.holds(weights, call) for call in calls) and len(readings) == 1
    weights[0].add_(1)
    assert not watch.holds(weights, moment([])) and len(readings) == 2
