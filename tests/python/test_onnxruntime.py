"""abreast.onnxruntime, against the real package. test_onnxruntime_install.py has `install`."""

import gc
import inspect
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import abreast
import abreast.onnxruntime as ort
from abreast.onnxruntime import _runners
from gated_model import eventually
from onnx_models import doubler, make_model, node

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.arange(8, dtype=np.float32).reshape(2, 4)
FEED = {"x": X, "k": np.array(3, np.float32)}


def three_outputs():
    nodes = [node("Mul", "x k", "scaled"), node("Neg", "x", "negated"), node("Cast", "x", "whole", to=7)]
    shape = ["batch", 4]
    outputs = {"scaled": (np.float32, shape), "negated": (np.float32, shape), "whole": (np.int64, shape)}
    return make_model(nodes, {"x": (np.float32, shape), "k": (np.float32, [])}, outputs)


def adder(amount):
    ports = {"x": (np.float32, ["batch", 4])}, {"y": (np.float32, ["batch", 4])}
    return make_model([node("Add", "x w", "y")], *ports, {"w": np.float32(amount)})


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def assert_same(got, wanted):
    assert type(got) is list
    for mine, theirs in zip(got, wanted, strict=True):
        assert type(mine) is np.ndarray
        np.testing.assert_array_equal(mine, theirs, strict=True)


@pytest.fixture
def kind(device):
    """The device's name in a binding."""
    if device.startswith("vulkan"):
        pytest.skip("no execution provider stands for Vulkan")
    return device.partition(":")[0]


@pytest.fixture
def session(kind):
    return ort.InferenceSession(three_outputs(), providers=[CUDA if kind == "cuda" else CPU])


@pytest.mark.parametrize("names", [None, [], ["whole"], ["whole", "scaled"], ("negated", "negated")])
def test_outputs_come_in_the_order_asked(session, names):
    real = onnxruntime.InferenceSession(three_outputs())
    assert_same(session.run(names, FEED, ort.RunOptions()), real.run(names, FEED))


def test_a_feed_may_hold_lists_and_values_of_either_package(session, kind):
    for x in (
        X.tolist(),
        ort.OrtValue.ortvalue_from_numpy(X, kind),
        onnxruntime.OrtValue.ortvalue_from_numpy(X),
    ):
        assert_same(session.run(["scaled"], FEED | {"x": x}), [3 * X])
    (value,) = session.run_with_ort_values(["negated"], FEED)
    assert_same([value.numpy()], [-X])


def test_a_bad_request_is_named_and_harms_no_later_one(session):
    with pytest.raises(abreast.Error, match=r"unknown output .nope"):
        session.run(["nope"], FEED)
    with pytest.raises(abreast.Error, match="missing input 'k'"):
        session.run(None, {"x": X})
    assert_same(session.run(["scaled"], FEED), [3 * X])


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "bool", "uint8", "int32", "int64"])
def test_ports_are_described_as_the_real_session_does(dtype):
    port = dtype, ["batch", None, 3]
    model = make_model([node("Identity", "x", "y")], {"x": port}, {"y": port})
    own, real = ort.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert described(own.get_inputs()) == described(real.get_inputs())
    assert described(own.get_outputs()) == described(real.get_outputs())


def classifier(classes, shape):
    """A linear classifier that ends as scikit-learn's do, with a label and a dict of scores for each row."""
    is_text = isinstance(classes[0], str)
    keys = ["classlabels_strings"] * 2 if is_text else ["classlabels_ints", "classlabels_int64s"]
    weights = {"coefficients": np.eye(3, 4).ravel().tolist(), "intercepts": [0.0, 0.5, 1.0], keys[0]: classes}
    nodes = [node("LinearClassifier", "x", "label raw", domain="ai.onnx.ml", **weights)]
    nodes += [node("ZipMap", "raw", "scores", domain="ai.onnx.ml", **{keys[1]: classes})]
    key, helper = onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64, onnx.helper
    maps = helper.make_map_type_proto(key, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    proto = onnx.load_from_string(make_model(nodes, {"x": (np.float32, shape)}, {}))
    proto.graph.output.append(helper.make_tensor_value_info("label", key, ["batch"]))
    proto.graph.output.append(helper.make_value_info("scores", helper.make_sequence_type_proto(maps)))
    return proto.SerializeToString()


@pytest.mark.parametrize("classes", [(30, 10, 20), ("b", "a", "\u4e2d")], ids=["integers", "strings"])
def test_a_classifier_gives_its_labels_and_dicts(classes):
    model, feed = classifier(classes, ["batch", 4]), {"x": 4 * np.eye(3, 4, dtype=np.float32)[::-1]}
    own, real = ort.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert described(own.get_outputs()) == described(real.get_outputs())
    labels, scores = real.run(None, feed)
    assert labels.tolist() == list(classes[::-1])
    assert_same(own.run(["label"], feed), [labels])
    assert own.run(None, feed)[1] == scores == own.run(["scores"], feed)[0]


@pytest.mark.parametrize("classes", [(30, 10, 20), ("b", "a", "c")], ids=["integers", "strings"])
def test_labels_that_are_not_known_at_loading_are_refused(classes):
    with pytest.raises(abreast.Error, match="is not known before a run"):
        ort.InferenceSession(classifier(classes, None))


def test_an_input_may_have_no_rank_and_a_default_may_be_overridden():
    inputs, weights = {"x": (np.float32, None), "w": (np.float32, [4])}, {"w": X[0]}
    model = make_model([node("Add", "x w", "y")], inputs, {"y": (np.float32, None)}, weights)
    own, real = ort.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert described(own.get_inputs()) == described(real.get_inputs())
    assert described(own.get_overridable_initializers()) == described(real.get_overridable_initializers())
    for feed in ({"x": X}, {"x": X[None]}, {"x": X, "w": X[1]}):
        assert_same(own.run(["y"], feed), real.run(["y"], feed))


def test_an_output_that_is_not_asked_for_is_not_computed():
    nodes = [node("Neg", "x", "y"), node("Gather", "x i", "picked", axis=1)]
    inputs = {"x": (np.float32, [2, 4]), "i": (np.int64, [])}
    session = ort.InferenceSession(make_model(nodes, inputs, {"y": inputs["x"], "picked": (np.float32, [2])}))
    assert_same(session.run(["y"], {"x": X, "i": 9}), [-X])
    with pytest.raises(abreast.Error, match="range"):
        session.run(None, {"x": X, "i": 9})


def test_metadata_is_the_real_sessions():
    proto = onnx.load_from_string(doubler())
    proto.producer_name, proto.domain, proto.model_version, proto.doc_string = "maker", "org", 7, "Doubles."
    proto.graph.doc_string = "One Add."
    onnx.helper.set_model_props(proto, {"character": "a\n\u4e2d"})
    own, real = (side.InferenceSession(proto.SerializeToString()) for side in (ort, onnxruntime))
    fields = [name for name in dir(real.get_modelmeta()) if not name.startswith("_")]
    assert "custom_metadata_map" in fields
    for name in fields:
        assert getattr(own.get_modelmeta(), name) == getattr(real.get_modelmeta(), name), name


def test_arguments_have_the_real_names():
    def names(method):
        return [
            name for name in inspect.signature(method).parameters if name not in ("vendor_id", "memory_info")
        ]

    for own in (ort.InferenceSession, ort.IOBinding, ort.OrtValue):
        for name, method in inspect.getmembers(own, callable):
            if not name.startswith("_"):
                assert names(method) == names(getattr(getattr(onnxruntime, own.__name__), name)), name


def test_options_have_the_real_defaults_and_refuse_a_misspelling():
    own, real = ort.SessionOptions(), onnxruntime.SessionOptions()
    for name in set(own.__slots__) - {"_entries", "logid", "optimized_model_filepath"}:
        assert int(getattr(own, name)) == int(getattr(real, name)), name
    own.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert own.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        own.intra_op_threads = 1
    own.enable_profiling = True
    with pytest.raises(abreast.Error, match="enable_profiling is not supported"):
        ort.InferenceSession(doubler(), own)


@pytest.mark.parametrize(
    ("asked", "limits"),
    [
        (0, (None, None)),
        (1, (None, 1)),
        (2, (2, None)),
        (7, (7, None)),
        (8, (None, None)),
        (64, (None, None)),
    ],
)
def test_one_thread_limits_each_call_and_more_limit_all_together(monkeypatch, asked, limits):
    monkeypatch.setattr(_runners, "usable_cores", lambda: 8)
    session = ort.InferenceSession(doubler(), ort.SessionOptions(intra_op_num_threads=asked), [CPU])
    keywords = session.abreast_model._remake.keywords
    assert (keywords["threads"], keywords["threads_per_request"]) == limits


COUNT_WORKERS = """
import pathlib, sys, numpy as np, abreast.onnxruntime as ort

for threads in 1, 0:
    session = ort.InferenceSession(sys.argv[1], ort.SessionOptions(threads), ["CPUExecutionProvider"])
    for _ in range(3):
        session.run(None, {"x": np.ones((512, 512), np.float32)})
    names = [name.read_text().strip() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(names.count("abreast-cpu"))
"""


def test_with_one_thread_a_lone_caller_gets_no_helpers(python, saved):
    if _runners.usable_cores() == 1:
        pytest.skip("needs two cores")
    ports = {"x": (np.float32, ["batch", 512])}, {"y": (np.float32, ["batch", 512])}
    path = saved(make_model([node("MatMul", "x w", "y")], *ports, {"w": np.ones((512, 512), np.float32)}))
    limited, unlimited = map(int, python("-c", COUNT_WORKERS, path).split())
    assert limited == 0 < unlimited


@pytest.mark.parametrize("version", [3, 4])
def test_initializers_can_be_overridden_from_ir_version_4(version):
    file = onnx.parser.parse_model(f"""
        <ir_version: {version}, opset_import: ["" : 13]>
        g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {{2, 3}}> {{ y = Mul(x, w) }}
    """).SerializeToString()
    own, real = ort.InferenceSession(file), onnxruntime.InferenceSession(file)
    for session in own, real:
        x, names = np.float32([1, 2]), [each.name for each in session.get_overridable_initializers()]
        assert names == (["w"] if version == 4 else [])
        assert [each.name for each in session.get_inputs()] == ["x"]
        assert session.run(None, {"x": x})[0].tolist() == [2, 6]
        if names:
            assert session.run(None, {"x": x, "w": x})[0].tolist() == [1, 4]
        else:
            with pytest.raises(Exception, match=r"(?i)(unknown|invalid) input.*\bw\b"):
                session.run(None, {"x": x, "w": x})


def test_the_gpu_answers_to_the_name_of_cuda(kind):
    if kind == "cpu":
        pytest.skip("needs CUDA")
    assert (ort.get_device(), ort.get_available_providers()) == ("GPU", [CUDA, CPU])
    options = {"device_id": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    for arguments in ([], [[(CUDA, options), CPU]], [[CUDA], [options]]):
        session = ort.InferenceSession(doubler(), None, *arguments)
        assert (session.abreast_model.device, session._providers) == ("cuda:0", [CUDA, CPU])
        assert session._provider_options == {CUDA: {"device_id": "0"}, CPU: {}}
    session.set_providers([CPU, CUDA])
    assert (session.abreast_model.device, session.get_providers()) == ("cpu", [CPU])
    with pytest.raises(abreast.Error, match="99"):
        session.set_providers([(CUDA, {"device_id": 99})])


def test_a_provider_that_is_missing_is_a_warning():
    with pytest.warns(UserWarning, match="no CoreMLExecutionProvider") as caught:
        session = ort.InferenceSession(doubler(), providers=["CoreMLExecutionProvider", CPU])
    assert session.get_provider_options() == {CPU: {}} and [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    "arguments", [[CPU], [[7]], [[(CPU, "fast")]], [[CPU], [{}, {}]], [[(CPU, {})], [{}]]]
)
def test_malformed_providers_are_refused(arguments):
    with pytest.raises(ValueError, match="provider"):
        ort.InferenceSession(doubler(), None, *arguments)


def test_bad_sources_are_refused(tmp_path):
    with pytest.raises(TypeError, match="path or from bytes"):
        ort.InferenceSession(7)
    for path, message in (
        (tmp_path / "absent.onnx", "cannot open"),
        (tmp_path, "folder"),
        ("\0", "valid path"),
    ):
        with pytest.raises(abreast.Error, match=message):
            ort.InferenceSession(path)


class Reloading(ort.InferenceSession):
    def __reduce__(self):
        return Reloading, (self._model_path,)


def test_a_subclass_can_pickle_itself_by_its_path(saved):
    session = pickle.loads(pickle.dumps(Reloading(saved(doubler()))))
    assert type(session._model_path) is str
    assert_same(session.run(None, {"x": X}), [2 * X])


def test_calls_merge_across_sessions_of_one_file(saved):
    ports = {"x": (np.float32, ["batch", 1024])}, {"y": (np.float32, ["batch", 1024])}
    path = saved(make_model([node("MatMul", "x w", "y")], *ports, {"w": 2 * np.eye(1024, dtype=np.float32)}))
    options = ort.SessionOptions(intra_op_num_threads=1)

    def call(number):
        x = np.full((1, 1024), number, np.float32)
        for _ in range(20):
            assert_same(sessions[number].run(None, {"x": x}), [2 * x])

    def some_merge():
        list(pool.map(call, range(len(sessions))))
        return any(model.stats()["batch_sizes"][1:])

    with ThreadPoolExecutor(32) as pool:
        sessions = list(
            pool.map(lambda source: ort.InferenceSession(source, options), [path, str(path)] * 16)
        )
        (model,) = {session.abreast_model for session in sessions}
        eventually(some_merge)


def test_a_rewritten_file_is_loaded_again(saved):
    sessions = [ort.InferenceSession(saved(adder(amount))) for amount in range(20)]
    for amount, session in enumerate(sessions):
        assert_same(session.run(None, {"x": X}), [X + amount])


def test_a_model_is_shared_by_equal_bytes_and_goes_with_its_last_session():
    first, second, other = (ort.InferenceSession(adder(amount)) for amount in (0.5, 0.5, 0.25))
    assert first.abreast_model is second.abreast_model is not other.abreast_model
    model = weakref.ref(first.abreast_model)
    del first
    assert_same(second.run(None, {"x": X}), [X + 0.5])
    del second
    gc.collect()
    assert model() is None


def test_a_binding_reads_and_writes_at_addresses(session, kind):
    x, scaled = (ort.OrtValue.ortvalue_from_numpy(array, kind) for array in (X.copy(), np.zeros_like(X)))
    whole = np.zeros((2, 4), np.int64)
    binding = session.io_binding()
    binding.bind_input("x", kind, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("k", FEED["k"])
    binding.bind_output("whole", "cpu", None, onnx.TensorProto.INT64, whole.shape, whole.ctypes.data)
    binding.bind_output("scaled", kind, 0, np.float32, (2, 4), scaled.data_ptr())
    for now in (X, X + 1):
        x.update_inplace(now)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same([whole, scaled.numpy()], [now.astype(np.int64), 3 * now])
    assert [value.data_ptr() for value in binding.get_outputs()] == [whole.ctypes.data, scaled.data_ptr()]


def test_a_binding_makes_outputs_that_can_be_fed_back(session, kind):
    binding, history = ort.IOBinding(session), [ort.OrtValue.ortvalue_from_numpy(X, kind)]
    binding.bind_cpu_input("k", FEED["k"])
    binding.bind_output("scaled", kind)
    binding.bind_output("negated")
    for _ in range(2):
        binding.bind_ortvalue_input("x", history[-1])
        session.run_with_iobinding(binding)
        scaled, negated = binding.get_outputs()
        history.append(scaled)
    assert (scaled.device_name(), negated.device_name()) == (kind, "cpu")
    assert (scaled.shape(), scaled.data_type(), scaled.element_type()) == ([2, 4], "tensor(float)", 1)
    assert_same([value.numpy() for value in history], [X, 3 * X, 9 * X])
    assert_same(binding.copy_outputs_to_cpu(), [9 * X, -3 * X])


def test_a_session_on_the_cpu_takes_values_from_any_device(kind):
    session = ort.InferenceSession(doubler(), providers=[CPU])
    binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2, 4], np.float32, kind)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X, kind))
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_same([y.numpy()], [2 * X])


def test_bound_tensors_may_be_empty(session, kind):
    binding = session.io_binding()
    binding.bind_input("x", kind, 0, np.float32, (0, 4), 0)
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(FEED["k"], kind))
    binding.bind_output("scaled", kind, 0, np.float32, (0, 4), 0)
    binding.bind_output("negated", kind)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X[:0], X[:0]])


def test_a_bad_binding_is_named_and_writes_nothing(session, kind):
    binding, small = (
        session.io_binding(),
        ort.OrtValue.ortvalue_from_numpy(np.zeros((1, 4), np.float32), kind),
    )
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    faults = {
        "no output is bound": lambda: session.run_with_iobinding(binding),
        "unknown input 'z'": lambda: binding.bind_cpu_input("z", X),
        "unknown output 'z'": lambda: binding.bind_output("z"),
        "NULL": lambda: binding.bind_input("x", kind, 0, np.float32, (2, 4), 0),
        "a size must be": lambda: binding.bind_input("x", kind, 0, np.float32, (-1, 4), small.data_ptr()),
        "rank": lambda: binding.bind_input("x", kind, 0, np.float32, [1] * 9, small.data_ptr()),
        "element type": lambda: binding.bind_input("x", kind, 0, np.complex64, (1,), small.data_ptr()),
        "device_type": lambda: binding.bind_output("scaled", "dml"),
    }
    for message, fault in faults.items():
        with pytest.raises(abreast.Error, match=message):
            fault()
    binding.bind_ortvalue_output("scaled", small)
    with pytest.raises(abreast.Error, match=r"output 'scaled': float32 \[2, 4\] cannot be written"):
        session.run_with_iobinding(binding)
    assert not small.numpy().any()
    binding.clear_binding_outputs()
    binding.bind_output("negated")
    with pytest.raises(abreast.Error, match="no value until"):
        binding.get_outputs()
    binding.clear_binding_inputs()
    with pytest.raises(abreast.Error, match="missing input"):
        session.run_with_iobinding(binding)
