"""abreast.from_torch, against the modules themselves."""

import collections
import copy
import dataclasses
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn

import abreast

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Report:
    total: torch.Tensor
    label: str
    missing: torch.Tensor | None = None


class Function(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def assert_same(got, wanted):
    """The same containers, of the same tensors."""
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    elif isinstance(wanted, dict):
        assert list(got) == list(wanted)
        assert_same(list(got.values()), list(wanted.values()))
    elif isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(wanted):
        assert_same(vars(got), vars(wanted))
    else:
        assert got == wanted


def assert_acts_like(fast, module, *args, **kwargs):
    with torch.no_grad():
        assert_same(fast(*args, **kwargs), module(*args, **kwargs))


@pytest.fixture(scope="module")
def network(device, place):
    """A module in the middle of its training, what it was like before, and its conversion."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)
    module = nn.Sequential(*layers).to(place)
    module(torch.randn(4, 3, 8, 8, device=place))
    module[3].eval()
    before = copy.deepcopy(module)
    example = torch.randn(1, 3, 8, 8, device=place)
    return module, before, abreast.from_torch(module, example, device=device, max_batch=8)


@pytest.fixture(scope="module", autouse=True)
def exact_float32():
    torch.backends.cudnn.allow_tf32 = False


@pytest.mark.parametrize("batch", [1, 2, 7, 0])
def test_an_example_of_one_row_gives_any_batch(network, place, batch):
    _, before, fast = network
    assert_acts_like(fast, copy.deepcopy(before).eval(), torch.randn(batch, 3, 8, 8, device=place))
    assert fast.model.batchable and fast.model.inputs == (
        abreast.Port("input", "float32", ("batch", 3, 8, 8)),
    )


def test_the_module_is_left_as_it_was(network):
    module, before, _ = network
    assert [part.training for part in module.modules()] == [part.training for part in before.modules()]
    torch.testing.assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert all(weight.requires_grad for weight in module.parameters())
    assert torch.backends.mha.get_fastpath_enabled() and torch.is_grad_enabled()


def test_threads_get_their_own_results(network, place):
    _, before, fast = network
    inputs = [torch.randn(1 + i % 3, 3, 8, 8, device=place) for i in range(200)]
    with ThreadPoolExecutor(16) as pool, torch.no_grad():
        assert_same(list(pool.map(fast, inputs)), list(map(copy.deepcopy(before).eval(), inputs)))


def test_threads_may_each_have_a_stream(cuda, network):
    _, before, fast = network
    inputs = torch.randn(8, 2, 3, 8, 8, device=cuda)
    torch.cuda.synchronize()

    def ask(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            return (fast(-x) + 1).cpu()

    with ThreadPoolExecutor(8) as pool, torch.no_grad():
        module = copy.deepcopy(before).eval()
        assert_same(list(pool.map(ask, inputs)), [(module(-x) + 1).cpu() for x in inputs])


def test_it_takes_a_modules_place(network, place):
    _, before, fast = network
    x = torch.randn(2, 8, 8, 3, device=place, requires_grad=True).permute(0, 3, 1, 2)
    outer = copy.deepcopy(nn.Sequential(fast, nn.Softmax(1)).eval().to(place))
    assert_acts_like(outer, nn.Sequential(copy.deepcopy(before), nn.Softmax(1)).eval(), x)
    with pytest.raises(abreast.Error, match="call from_torch in each process"):
        pickle.dumps(fast)


def many_shapes(x, pair, scale, extra=None, *, negate=False, power=1):
    y = (x * scale + pair[0] - pair[1]["bias"]) ** power
    y = -y if negate else y
    report = Report(y.sum(1), "sum")
    return {"list": [y, (y, x)], "pair": Pair(y.amin(1), y > 0), "top": y.max(1), "report": report, "n": 3}


@pytest.fixture(scope="module")
def structured():
    x, module = torch.randn(2, 4), Function(many_shapes)
    example = {"x": x, "pair": (x, {"bias": torch.randn(4)}), "scale": torch.tensor(2.0), "negate": True}
    return module, abreast.from_torch(module, example)


def test_arguments_and_results_keep_their_structure(structured):
    module, fast = structured
    x, pair, scale = torch.randn(5, 4), (torch.randn(5, 4), {"bias": torch.randn(4)}), torch.tensor(3.0)
    assert_acts_like(fast, module, x, pair, scale, negate=True)
    assert_acts_like(fast, module, x, scale=scale, power=1, extra=None, negate=True, pair=pair)
    assert [port.name for port in fast.model.inputs] == ["x", "pair.0", "pair.1.bias", "scale"]
    assert [port.name for port in fast.model.outputs] == [
        *("list.0", "list.1.0", "list.1.1", "result.pair.0", "pair.1", "top.0", "top.1", "report.total")
    ]


def test_a_call_unlike_the_example_is_refused(structured):
    _, fast = structured
    x, scale = torch.randn(2, 4), torch.tensor(3.0)
    pair = (x, {"bias": x[0]})
    for phrase, call in {
        r"exported with \{'negate': True\}, but none": lambda: fast(x, pair, scale),
        "'power': 2": lambda: fast(x, pair, scale, negate=True, power=2),
        "missing input 'scale'": lambda: fast(x, pair, negate=True),
        "unknown input 'extra'": lambda: fast(x, pair, scale, x, negate=True),
        "'x' is given twice": lambda: fast(x, pair, scale, x=x, negate=True),
        "'x' must be a tensor or a constant, but ndarray": lambda: fast(x.numpy(), pair, scale, negate=True),
        "'x' has the wrong size": lambda: fast(x[:, :3], pair, scale, negate=True),
        "'x' must be float32, but float16": lambda: fast(x.half(), pair, scale, negate=True),
    }.items():
        with pytest.raises(abreast.Error, match=phrase):
            call()


def test_a_transformers_model_with_a_dynamic_length(device, place):
    def tokens(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64, device=place)
        mask[-1, length // 2 + 1 :] = 0
        return transformers.BatchEncoding(
            {"input_ids": mask * torch.randint_like(mask, 1, 50), "attention_mask": mask}
        )

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    module = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).eval().to(place)
    fast = abreast.from_torch(
        module, tokens(1, 6), dynamic_axes={1: "sequence"}, device=None if place == device else device
    )
    assert fast.model.batchable and fast.model.device.startswith(device)
    for shape in ((1, 1), (1, 6), (3, 17)):
        assert_acts_like(fast, module, **tokens(*shape))
    assert_acts_like(fast, module, *tokens(2, 5).values())
    assert [port.name for port in fast.model.outputs] == ["last_hidden_state", "pooler_output"]
    assert fast.config is module.config and fast.main_input_name == "input_ids"
    assert (fast.device, fast.dtype) == (module.device, module.dtype)
    assert (
        not hasattr(fast, "encoder") and not hasattr(fast, "get_input_embeddings") and not fast.state_dict()
    )


def test_a_decoder_whose_code_branches_at_sizes_of_one():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    module = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=50, use_cache=False, **sizes)).eval()
    fast = abreast.from_torch(module, torch.ones(1, 6, dtype=torch.int64), dynamic_axes={1: "sequence"})
    for shape in ((1, 1), (1, 70), (3, 1), (2, 5)):
        assert_acts_like(fast, module, torch.randint(50, shape))


def test_the_batch_may_be_another_axis_of_torchs_own_encoder():
    module = nn.TransformerEncoderLayer(16, 2, 32).eval()
    with torch.inference_mode():
        fast = abreast.from_torch(
            module, (torch.randn(5, 1, 16),), dynamic_axes={"src": {0: "time", 1: "batch"}}
        )
    assert_acts_like(fast, module, torch.randn(9, 3, 16))


def test_a_recurrent_layer_and_its_state(device, place):
    module = nn.LSTM(4, 8, batch_first=True).eval().to(place)
    if place == "cpu":  # make the weights views of one buffer, as they are on a GPU
        nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(module.parameters()), module.parameters())
    addresses = [weight.data_ptr() for weight in module.parameters()]
    fast = abreast.from_torch(module, torch.randn(1, 5, 4).to(place), dynamic_axes={1: "time"}, device=device)
    assert_acts_like(fast, module, torch.randn(3, 7, 4).to(place))
    assert [weight.data_ptr() for weight in module.parameters()] == addresses


def test_a_recurrent_layers_state_has_its_batch_on_another_axis():
    module = nn.LSTM(4, 8, batch_first=True).eval()

    def arguments(batch):
        return torch.randn(batch, 5, 4), (torch.randn(1, batch, 8), torch.randn(1, batch, 8))

    with pytest.raises(abreast.Error, match="only with batch = 3 on axis 0 of 'input'"):
        abreast.from_torch(module, arguments(3))
    axes = {"hx.0": {1: "batch"}, "hx.1": {1: "batch"}}
    assert_acts_like(abreast.from_torch(module, arguments(1), dynamic_axes=axes), module, *arguments(3))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("nested", [True, False])
def test_an_encoder_gives_pytorchs_values_at_padded_positions_too(nested):
    def arguments(batch, length, *holes):
        padding = torch.zeros(batch, length, dtype=torch.bool)
        padding[-1, length // 2 + 1 :] = True
        padding[0, list(holes)] = True
        return {"src": torch.randn(batch, length, 16), "src_key_padding_mask": padding}

    layer, norm = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.LayerNorm(16)
    nn.init.normal_(norm.bias)
    module = nn.TransformerEncoder(layer, 2, norm, enable_nested_tensor=nested).eval()
    fast = abreast.from_torch(module, arguments(1, 6), dynamic_axes={1: "time"})
    assert fast.model.batchable and not module.layers[-1]._forward_hooks
    for sizes in (3, 9), (1, 4), (1, 1), (3, 9, 2):
        assert_acts_like(fast, module, **arguments(*sizes))
    requests = [arguments(2, 4 + i % 5, *[1] * (i % 3 == 0)) for i in range(60)]
    futures = [fast.model.submit(request) for request in requests]
    with torch.no_grad():
        for future, request in zip(futures, requests, strict=True):
            assert_same(torch.from_numpy(future.result()["result"]), module(**request))


def test_an_argument_may_have_an_operators_name():
    module, (x, y) = Function(lambda add, mul: ((add * mul + 1) * 2, add)), torch.randn(2, 3, 4)
    assert_acts_like(abreast.from_torch(module, (x, y), device=torch.device("cpu")), module, x, y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_network_of_a_half_type(network, dtype):
    module, x = copy.deepcopy(network[1]).eval().to("cpu", dtype), torch.randn(3, 3, 8, 8).to(dtype)
    got = abreast.from_torch(module, x[:1])(x)
    wanted = module.float()(x.float())
    assert got.dtype == dtype
    assert (got - wanted).abs().max() <= 2 * torch.finfo(dtype).eps * wanted.abs().max()


def test_bfloat16(place):
    module = Function(lambda *rows: rows[0] + rows[1])
    x, y = torch.randn(2, 3, 4, device=place).bfloat16()
    assert_acts_like(abreast.from_torch(module, [x[:1], y[:1]]), module, x, y)


def test_sizes_that_would_take_another_branch_are_refused():
    module = Function(lambda x: x + 1 if 4 < x.shape[1] < 9 else x - 1)
    fast = abreast.from_torch(module, torch.randn(1, 6), dynamic_axes={-1: "width"})
    assert_acts_like(fast, module, torch.randn(3, 8))
    for width in (4, 9):
        with pytest.raises(abreast.Error, match=f"from 5 to 8 on axis 1 of 'x', but {width}"):
            fast(torch.randn(1, width))


def test_a_branch_on_anything_but_a_range_is_checked_too():
    module = Function(lambda x, y: x.flip(1) if x.shape[1] % 2 == 1 else x + y)
    fast = abreast.from_torch(module, tuple(torch.randn(2, 1, 6)), dynamic_axes={1: "width"})
    for shape in ((1, 2), (3, 10)):
        assert_acts_like(fast, module, *torch.randn(2, *shape))
    with pytest.raises(abreast.Error, match=r"only if .*Mod\(width, 2\).*'width': 7"):
        fast(*torch.randn(2, 1, 7))
    with pytest.raises(abreast.Error, match="wrong size"):
        fast(torch.randn(2, 6), torch.randn(3, 6))


def noisy(x):
    return x + 0.01 * torch.randn_like(x)


# Each has a module's code, the sizes at which its export is wrong, and some at which it is right.
SMALL_SIZES = {
    "a length of 1": (
        lambda x: x + 0 if x.shape[1] == 1 else x - x.mean(1, True),
        [(1, 1), (5, 1)],
        [(1, 4)],
    ),
    "below 2": (lambda x: x * (1.01 if x.shape[0] < 2 else 1), [(1, 1), (1, 9)], [(2, 1), (3, 4)]),
    "both at 1": (lambda x: -x if x.numel() == 1 else x + 0, [(1, 1)], [(1, 2), (2, 1), (0, 1)]),
    "negative values": (lambda x: x.relu() if x.shape[1] == 1 else x + 0, [(3, 1)], [(1, 2)]),
    "positive values": (lambda x: x.log() * (1 if x.shape[0] == 1 else 2), [(1, 3)], []),
    "empty": (lambda x: x.sum(1) + (1 if x.shape[1] == 0 else 0), [(2, 0), (1, 0)], [(1, 1), (0, 3)]),
    "squeeze": (lambda x: x.sum(1).squeeze(0) * (2 if x.shape[1] == 1 else 3), [(1, 1)], []),
    "another shape": (lambda x: x[0] + 1 if x.shape[0] == 1 else x + 1, [(1, 3)], [(2, 1)]),
    "a computed size": (lambda x: x * (2 if x[:, ::4].shape[1] == 1 else 3), [(2, 1), (2, 3)], [(1, 5)]),
    "a sum of sizes": (lambda x: x * (2 if sum(x.shape) > 20 else 3), [(1, 30), (99, 1)], [(1, 1), (1, 19)]),
    "with noise": (lambda x: noisy(x if x.shape[1] == 1 else x + 1), [(2, 1)], []),
    # On ordinary values, at the example's other sizes, these branches all give the export's result.
    "a branch on values": (lambda x: -x if x.shape[0] == 1 and x.max() > 1e6 else x + 1, [(1, 8)], [(2, 1)]),
    "a branch on another size": (
        lambda x: x * (2 if x.shape[0] == 1 and x.shape[1] > 99 else 3),
        [(1, 100)],
        [(1, 99), (1, 1), (2, 100)],
    ),
    "rare values": (lambda x: x.clamp(max=1e6 if x.shape[1] == 1 else 1e7), [(2, 1)], [(1, 2)]),
    "rare values in place": (lambda x: (x + 1).clamp_(max=1e6) if x.shape[0] == 1 else x + 1, [(1, 8)], []),
    "rare values if empty": (lambda x: x.sum(1).clamp(max=1e7 if x.shape[1] else 1e6), [(2, 0)], [(1, 1)]),
    "a needless copy": (lambda x: (x if x.shape[0] == 1 else x.clone()) / x.shape[0], [], [(1, 1), (1, 70)]),
}


@pytest.mark.parametrize("case", SMALL_SIZES)
def test_only_the_small_sizes_at_which_the_export_is_wrong_are_refused(case):
    code, wrong, right = SMALL_SIZES[case]
    module = Function(code)
    fast = abreast.from_torch(module, torch.zeros(1, 8), dynamic_axes={1: "time"})
    assert fast.model.stats()["requests"] == 0
    for shape in wrong:
        with pytest.raises(abreast.Error, match="the export"):
            fast(torch.randn(shape))
    for shape in right:
        assert_acts_like(fast, module, torch.randn(shape))


def test_randomness_and_ties_are_no_reason_to_refuse():
    module = Function(lambda x: (noisy(x), torch.rand_like(x) > 0.5, x.topk(2).indices))
    state = torch.get_rng_state()
    fast = abreast.from_torch(module, torch.ones(1, 40))
    assert torch.equal(torch.get_rng_state(), state)
    assert (fast(torch.ones(1, 40))[0] - 1).abs().max() < 0.1


def test_the_trials_leave_nothing_in_the_module_or_the_example():
    class Remembers(nn.Module):
        def forward(self, x):
            self.last_batch = 1
            return x.add_(1) * 2

    module, example = Remembers(), torch.zeros(2, 3)
    abreast.from_torch(module, example)
    assert not hasattr(module, "last_batch") and not example.any()


def test_a_cache_is_refused_with_the_way_to_turn_it_off():
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2)
    with pytest.raises(abreast.Error, match="use_cache=False"):
        abreast.from_torch(transformers.GPT2Model(config), {"input_ids": torch.ones(1, 4, dtype=torch.int64)})


def test_an_axis_can_be_fixed():
    module, x = Function(lambda x: x.view(3, 2, 2)), torch.randn(3, 4)
    with pytest.raises(abreast.Error, match="only with batch = 3 on axis 0 of 'x'"):
        abreast.from_torch(module, x)
    assert_acts_like(abreast.from_torch(module, x, dynamic_axes={0: None}), module, x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


X = torch.ones(2, 4)
REFUSALS = {
    "must be a torch.nn.Module": (torch.relu, X, {}),
    "has no tensor": (nn.ReLU(), (), {}),
    "'input' must be a tensor or a constant, but ndarray": (nn.ReLU(), X.numpy(), {}),
    "'thread' is not an option": (nn.ReLU(), X, {"thread": 1}),
    "dynamic_axes must be a dict": (nn.ReLU(), X, {"dynamic_axes": [1]}),
    r"names 'x', but the module's inputs are \['input'\]": (nn.ReLU(), X, {"dynamic_axes": {"x": {}}}),
    "axis 2, which no input has": (nn.ReLU(), X, {"dynamic_axes": {2: "a"}}),
    "some of the 2 axes of 'input'": (nn.ReLU(), X, {"dynamic_axes": {"input": {2: "a"}}}),
    "an axis needs a name": (nn.ReLU(), X, {"dynamic_axes": {1: 4}}),
    "'a' is 4 long": (nn.ReLU(), X, {"dynamic_axes": {0: "a", 1: "a"}}),
    "cannot export.*data-dependent": (Function(lambda x: x if x.sum() > 0 else -x), X, {}),
    "'result.1' must be a tensor or a constant, but set": (Function(lambda x: (x + 1, set())), X, {}),
    "'result.1' must be a tensor or a constant, but SymInt": (Function(lambda x: (x + 1, x.shape[0])), X, {}),
    r"sizes of 2 or more on the axes \{'x': \{0: 'batch'": (Function(lambda x: x.view(1, 2, 2)), X[:1], {}),
    "^the exported module: .*training mode": (Function(lambda x: nn.functional.dropout(x)), X, {}),
    "on the example, the export's 'result' differs": (
        Function(lambda x: x + int(torch.compiler.is_exporting())),
        X,
        {},
    ),
    "changes its buffer 'calls'": (Counter(), X, {}),
}


@pytest.mark.parametrize("phrase", REFUSALS)
def test_what_cannot_be_converted_is_named(phrase):
    module, example, options = REFUSALS[phrase]
    with pytest.raises(abreast.Error, match=phrase):
        abreast.from_torch(module, example, **options)
    assert getattr(module, "training", True) and not getattr(module, "calls", 0)


def test_a_module_over_2_gb():
    module = nn.Embedding.from_pretrained(torch.zeros(550_000, 1024))
    module.weight[-1] = torch.arange(1024)
    assert module.weight.nbytes > 2**31
    assert_acts_like(abreast.from_torch(module, torch.tensor([0])), module, torch.tensor([549_999, 3]))


AFTER_A_FORK = """
import os, torch, abreast

fast = abreast.from_torch(torch.nn.ReLU(), torch.ones(1, 2))
if os.fork() == 0:
    print(fast(torch.tensor([[-1.0, 3.0]])).tolist(), flush=True)
    os._exit(0)
os.wait()
"""


def test_it_works_in_a_forked_child(python):
    assert python("-c", AFTER_A_FORK) == "[[0.0, 3.0]]\n"


def test_torch_is_imported_only_when_needed():
    code = "import sys, abreast; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
