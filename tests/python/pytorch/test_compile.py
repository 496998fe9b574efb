"""torch.compile(module, backend="abreast"), against eager PyTorch."""

import contextlib
import copy
import ctypes
import gc
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
import transformers
from torch import nn

import abreast
from abreast import torch_backend

THREADS = 8


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.compiler.reset()
    gc.collect()


@pytest.fixture
def new_models():
    """Returns the models that have been loaded during the test."""
    known = set(torch_backend.models())
    return lambda: [model for model in torch_backend.models() if model not in known]


def compiled(module, dynamic=None, **options):
    """Any use of the fallback fails the test."""
    return torch.compile(module, backend="abreast", dynamic=dynamic, options={"fallback": False, **options})


@torch.no_grad()
def assert_acts_like(fast, module, *args):
    torch.testing.assert_close(fast(*args), module(*args), atol=1e-4, rtol=1e-4)


def text_model(name, **settings):
    sizes = {"vocab_size": 100, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(name, use_cache=False, **sizes, **settings)
    kind = transformers.AutoModel if name == "bert" else transformers.AutoModelForCausalLM
    return kind.from_config(config)


def sentence(number):
    ids = torch.randint(1, 100, (1, 40 + number))
    mask = torch.ones_like(ids)
    mask[:, 36 + number // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def images(number):
    return {"x": torch.randn(2 + number % 2, 3, 32, 32)}


def with_statistics(network):
    """Untrained batch norms would let the activations fade to nothing, which any result would equal."""
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = 1
    with torch.no_grad():
        network(torch.randn(16, 3, 32, 32))
    return network


MODELS = {
    "bert": (lambda: text_model("bert", intermediate_size=1024), sentence),
    "gpt2": (lambda: text_model("gpt2", bos_token_id=1, eos_token_id=2), sentence),
    "llama": (lambda: text_model("llama", intermediate_size=1024, num_key_value_heads=1), sentence),
    "resnet": (
        lambda: with_statistics(torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, 10)),
        images,
    ),
    "mobilenet": (
        lambda: with_statistics(torchvision.models.MobileNetV2(10, 1, [[6, 96, 1, 2], [6, 160, 2, 2]])),
        images,
    ),
}


@contextlib.contextmanager
def bottleneck(place):
    """An idle GPU answers a small call before Python has made the next, so none would ever wait to merge."""
    done = threading.Event()

    def compete():
        with torch.cuda.stream(torch.cuda.Stream()):
            factor = torch.zeros(2048, 2048, device=place)
            while not done.is_set():
                for _ in range(16):
                    factor @ factor
                torch.cuda.current_stream().synchronize()

    with ThreadPoolExecutor(1) as pool:
        competitors = [pool.submit(compete)] if torch.device(place).type == "cuda" else []
        try:
            yield
        finally:
            done.set()
    for competitor in competitors:
        competitor.result()


@pytest.mark.parametrize("name", MODELS)
def test_threads_get_eager_results_and_their_calls_merge(name, device, place, new_models):
    """The threads also meet the first call together, each with its own sizes."""
    make, make_request = MODELS[name]
    module = make().eval().to(place)
    requests = [{key: x.to(place) for key, x in make_request(i).items()} for i in range(THREADS)]
    with torch.no_grad():
        wanted = [module(**request) for request in requests]
    fast, start = compiled(module, device=device), threading.Barrier(THREADS)

    @torch.no_grad()
    def call(number):
        start.wait()
        for got in [fast(**requests[number]) for _ in range(10)]:
            assert type(got) is type(wanted[number])
            torch.testing.assert_close(got, wanted[number], atol=1e-4, rtol=1e-4)

    def total(key):
        return sum(model.stats()[key] for model in new_models())

    with ThreadPoolExecutor(THREADS) as pool, bottleneck(place):
        for rounds in range(1, 30):
            before = total("batches")
            list(pool.map(call, range(THREADS)))
            assert total("requests") == rounds * THREADS * 10  # each call is one graph, run by Abreast
            if (share := (total("batches") - before) / (THREADS * 10)) <= 0.75:
                break
    print(f"{name}: {share:.2f} batches for each call")
    assert share <= 0.75, [model.stats() for model in new_models()]
    assert len(new_models()) <= 2  # for the first sizes, and for any


def test_threads_that_start_together_leave_recompilations_for_later(new_models):
    module = nn.Linear(4, 3)
    fast, start = compiled(module), threading.Barrier(12)

    def call(_):
        start.wait()
        assert_acts_like(fast, module, torch.randn(2, 4))

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(call, range(12)))
    assert_acts_like(fast, module, torch.randn(5, 4))
    assert sorted(model.stats()["requests"] for model in new_models()) == [1, 12]


def test_threads_go_on_while_another_graph_is_exported():
    module, other, done = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), nn.Conv1d(2, 2, 3), threading.Event()
    fast = compiled(module)

    def call():
        while not done.wait(0.002):
            assert_acts_like(fast, module, torch.randn(2, 4))

    assert_acts_like(fast, module, torch.randn(2, 4))
    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call) for _ in range(2)]
        try:
            assert_acts_like(compiled(other), other, torch.randn(1, 2, 8))
        finally:
            done.set()
    for caller in callers:
        caller.result()


ON_BRIEF_THREADS = """
import threading, torch

for function in lambda x: x + 1, lambda x: x * 3:
    fast = torch.compile(function, backend="abreast")
    thread = threading.Thread(target=lambda: print(fast(torch.ones(1)).item()))
    thread.start()
    thread.join()
"""


def test_the_thread_that_traced_first_may_end(python):
    assert python("-c", ON_BRIEF_THREADS) == "2.0\n3.0\n"


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.scale = nn.Linear(4, 4), nn.LayerNorm(4), 0.5

    def forward(self, x, shift):
        return self.norm(self.linear(x)).flatten(0, 1) * self.scale / x.shape[1] + shift


def test_dynamic_sizes_share_a_model_and_each_python_number_has_its_own(new_models):
    module = Scaled()
    fast = compiled(module, dynamic=True)
    for shape in ((2, 3, 4), (5, 7, 4), (9, 2, 4)):
        assert_acts_like(fast, module, torch.randn(shape), 11)
    (model,) = new_models()
    assert len(model.inputs) == 1 and model.batchable
    assert_acts_like(fast, module, torch.randn(2, 3, 4), 12)
    module.scale = 3.0
    assert_acts_like(fast, module, torch.randn(2, 3, 4), 12)


def train(module):
    with torch.enable_grad():
        module.train()(torch.randn(8, 4)).square().sum().backward()
    torch.optim.Adam(module.eval().parameters(), 0.1, fused=True).step()


def network():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).eval()


CHANGES = {
    "in place": lambda module: module[0].weight.mul_(2),
    "one element, through data": lambda module: module[0].weight.data[1, 2].add_(1),
    "new data": lambda module: setattr(module[0].weight, "data", torch.randn(3, 4)),
    "a new parameter": lambda module: setattr(module[0], "bias", nn.Parameter(torch.randn(3))),
    "through NumPy": lambda module: module[0].bias.detach().numpy().fill(2),
    "a state dict": lambda module: module.load_state_dict(network().state_dict()),
    "statistics": lambda module: (module.train()(torch.randn(8, 4)), module.eval()),
    "a step of training": train,
}


@torch.no_grad()
def test_weights_are_loaded_once_and_again_after_any_change(new_models):
    module, x = network(), torch.randn(2, 4)
    fast = compiled(module)
    assert_acts_like(fast, module, x)
    for name, change in CHANGES.items():
        before = module(x)
        change(module)
        assert not torch.allclose(module(x), before), name
        for _ in range(3):
            assert_acts_like(fast, module, x)
            module[0].weight.add_(0)  # this write changes nothing
        (model,) = new_models()
        assert model.stats()["requests"] == 3 and len(model.inputs) == 1, name


def test_every_graph_of_a_module_notices_a_change():
    module, inputs = network(), [torch.randn(1, 4), torch.randn(2, 4)]
    fast = compiled(module, dynamic=False)
    for _ in range(3):
        for x in inputs:
            assert_acts_like(fast, module, x)
        module[0].weight.data.add_(1)


@pytest.mark.parametrize("memory", ["own", "inference", "shared", "mapped"])
def test_a_write_that_pytorch_does_not_know_of_is_seen(memory, tmp_path):
    """The ways to write are all taken before the first call, and each changes a single element."""
    with torch.inference_mode(memory == "inference"):
        module, x = nn.Linear(100, 70), torch.ones(2, 100)
        if memory == "shared":
            module.share_memory()
        if memory == "mapped":
            module.weight.data = torch.from_numpy(
                np.memmap(tmp_path / "w", np.float32, "w+", shape=(70, 100))
            )
        array, data = module.weight.detach().numpy().reshape(-1), module.weight.data.view(-1)
        pointer = ctypes.cast(module.weight.data_ptr(), ctypes.POINTER(ctypes.c_float))
        fast = compiled(module)
        assert_acts_like(fast, module, x)
        for way, index in (array, 0), (data, 1234), (pointer, 6999):
            way[index] += 1
            assert_acts_like(fast, module, x)


@torch.no_grad()
def test_a_write_is_seen_wherever_the_weights_are(device, place, new_models):
    module, x = nn.Conv2d(3, 4, 3).to(place, memory_format=torch.channels_last), torch.randn(2, 3, 5, 5)
    fast, weight = compiled(module, device=device), module.weight.data
    assert_acts_like(fast, module, x.to(place))
    for change in weight.neg_, weight[3, 2, 1].zero_, lambda: weight.copy_(weight.flip(0)):
        change()
        for _ in range(2):
            assert_acts_like(fast, module, x.to(place))
        assert [model.stats()["requests"] for model in new_models()] == [2]


@torch.no_grad()
def test_a_write_that_is_still_queued_on_the_callers_stream_is_seen(cuda):
    """Other threads keep reading the weights meanwhile, on another stream."""
    module, x, done = nn.Linear(4, 3).to(cuda), torch.randn(2, 4, device=cuda), threading.Event()
    fast = compiled(module)
    assert_acts_like(fast, module, x)

    @torch.no_grad()
    def call():
        while not done.is_set():
            fast(x)

    with ThreadPoolExecutor(2) as pool, torch.cuda.stream(torch.cuda.Stream()):
        callers = [pool.submit(call) for _ in range(2)]
        try:
            for _ in range(3):
                torch.cuda._sleep(20_000_000)
                module.bias.data.add_(1)
                assert_acts_like(fast, module, x)
        finally:
            done.set()
    for caller in callers:
        caller.result()


def test_a_weight_that_is_laid_out_anew_in_the_same_memory_is_seen():
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(module)
    for _ in range(3):
        assert_acts_like(fast, module, x)
        module.weight.data = module.weight.data.t()


def test_each_thread_sees_its_own_write_while_others_call():
    module, x = nn.Linear(1, 4), torch.zeros(1, 1)
    fast, bias = compiled(module), module.bias.detach().numpy()

    @torch.no_grad()
    def call(number):
        for value in range(20):
            bias[number] = value // 4
            assert fast(x)[0, number] == value // 4

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(4)))


def test_a_failure_on_old_weights_is_not_the_callers():
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.index = nn.Buffer(torch.tensor([7]))

        def forward(self, x):
            return x[self.index]

    module, x = Lookup(), torch.randn(3)
    fast = compiled(module)
    with pytest.raises(abreast.Error, match="index"):
        fast(x)
    module.index.numpy()[0] = 1
    assert_acts_like(fast, module, x)


@torch.no_grad()
def test_freezing_keeps_the_first_values():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    fast = compiled(module, freezing=True)
    assert_acts_like(fast, module, x)
    before = module(x)
    module.bias.add_(1)
    torch.testing.assert_close(fast(x), before)


def test_modules_of_one_class_have_their_own_models_which_go_with_them(new_models):
    modules = [network(), network()]
    for _ in range(2):
        for module in modules:
            assert_acts_like(compiled(module), module, torch.randn(2, 4))
    assert [model.stats()["requests"] for model in new_models()] == [2, 2]
    del module, modules[1]
    gc.collect()
    assert len(new_models()) == 1


def across_a_break(x):
    y = (x.transpose(1, 2) * 2).relu_()
    head, row, count = y[:, 0], x[0], x.shape[0] * 2
    torch._dynamo.graph_break()
    head.zero_()
    row.add_(1)
    return y.transpose(1, 2).view(-1) + count


@pytest.mark.filterwarnings("ignore:PyTorch, not Abreast")
def test_results_keep_their_layout_and_shared_memory_across_a_graph_break(new_models):
    fast = torch.compile(across_a_break, backend="abreast", dynamic=True)
    for shape in ((2, 3, 4), (5, 6, 7)):
        ours = torch.randn(shape)
        theirs = ours.clone()
        torch.testing.assert_close((fast(ours), ours), (across_a_break(theirs), theirs))
    assert [model.stats()["requests"] for model in new_models()] == [2]


def test_a_graph_may_have_no_input_but_its_weights():
    weight = nn.Parameter(torch.randn(3))

    def function():
        return weight * torch.arange(3)

    assert_acts_like(compiled(function), function)


def test_pytorch_runs_a_call_that_needs_gradients(new_models):
    module, x = network(), torch.randn(2, 4)
    twin, fast = copy.deepcopy(module), torch.compile(module, backend="abreast")
    with pytest.warns(RuntimeWarning, match=r"needs gradients.*torch\.no_grad"):
        fast(x).sum().backward()
    twin(x).sum().backward()
    torch.testing.assert_close(module[0].weight.grad, twin[0].weight.grad)
    assert not new_models()
    assert_acts_like(fast, module, x)
    assert len(new_models()) == 1


ROOTS = torch.tensor([1j, -1j])
REFUSED = {
    "in place": lambda x: x.add_(1) * 2,
    "cannot export": lambda x: torch.linalg.matrix_exp(x),
    "not a dense, real tensor": lambda x: (x * torch.view_as_real(ROOTS)).sum(),
    "as_strided": lambda x: x.as_strided((2,), (3,)) + 1,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_pytorch_runs_a_refused_graph_after_one_warning(cause):
    function, ours = REFUSED[cause], torch.randn(2, 2)
    fast, theirs = torch.compile(function, backend="abreast"), ours.clone()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close((fast(ours), ours), (function(theirs), theirs))
    (message,) = (str(each.message) for each in caught if "not Abreast" in str(each.message))
    assert cause in message
    for _ in range(2):
        with pytest.raises(abreast.Error, match=cause):
            compiled(function)(ours)


def test_autocast_gives_its_own_type():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    with torch.no_grad():
        exact = module(x)
        with torch.autocast("cpu"):
            got = compiled(module)(x)
    assert got.dtype == torch.bfloat16
    assert (got - exact).abs().max() <= 2 * torch.finfo(got.dtype).eps * exact.abs().max()


@torch.no_grad()
def test_a_bad_index_fails_its_own_call():
    module = nn.Embedding(5, 3)
    fast = compiled(module)
    with pytest.raises(abreast.Error, match="index"):
        fast(torch.tensor([1, 5]))
    assert_acts_like(fast, module, torch.tensor([1, 4]))


@torch.no_grad()
def test_options_are_those_of_load():
    module = nn.Linear(4, 3)
    with pytest.raises(abreast.Error) as refusal:
        torch.compile(module, backend="abreast", options={"memory_limit": 1})(torch.randn(2, 4))
    assert refusal.value.status == "out of memory"
    with pytest.raises(Exception, match="'thread' is not an option"):
        compiled(module, thread=1)(torch.randn(2, 4))
