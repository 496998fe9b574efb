"""The abreast command: usage, run, inspect and doctor."""

import io
import os

import numpy as np
import pytest

import abreast
from onnx_models import doubler, embedding, make_model, node, normal, transformer_block

PORT = (np.float32, ["batch", 4])


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npy_with_header(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + bytes(64)


@pytest.fixture
def run(command, saved, tmp_path, device):
    """run(model, name=file_content, ...) is `abreast run`, with its outputs in tmp_path/out/deep."""

    def call(model, status=0, **files):
        inputs = [f"--input={name}={saved(data, f'{i}.npy')}" for i, (name, data) in enumerate(files.items())]
        flags = ["--device", device, "--output-dir", tmp_path / "out/deep"]
        return command("run", saved(model), *inputs, *flags, status=status)

    call.directory = tmp_path / "out/deep"
    return call


def test_version(command):
    assert command("--version").stdout == f"abreast {abreast.__version__}\n"


@pytest.mark.parametrize("name", ["run", "bench", "stress", "compare", "inspect", "doctor"])
def test_help(command, name):
    assert name in command("--help").stdout
    text = command(name, "--help").stdout
    assert text.startswith(f"Usage: abreast {name}") and ("--device" in text) == (name != "doctor")
    assert ("--max-request-memory" in text) == (name != "doctor")


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("", "Usage"),
        ("fly", "no command 'fly'"),
        ("run", "no model"),
        ("run a b", "unexpected argument 'b'"),
        ("doctor a", "unexpected argument 'a'"),
        ("run a --json", "no option --json"),
        ("run a --device", "needs a value"),
        ("run a --tf32=1", "takes no value"),
        ("run a --dtype int8", "int8"),
        ("run a --memory-limit 5X", "5X"),
        ("run a --memory-limit 99999999999G", "--memory-limit"),
        ("run a --max-request-memory 5X", "--max-request-memory takes a size"),
        ("run a --pad x", "--pad"),
        ("run a --pad x=1y", "--pad"),
        ("run a --cores 0", "--cores"),
        ("bench a --clients 1,,2", "--clients"),
        ("bench a --clients 1,0", "--clients"),
        ("bench a --seconds nan", "--seconds"),
        ("stress a --threads -1", "--threads"),
        ("stress a --iterations 99999999999999999999", "--iterations"),
    ],
)
def test_bad_usage(command, line, phrase):
    assert phrase in command(*line.split(), status=2).stderr


def test_run_gives_the_bits_that_python_does(run, device):
    x = normal(2, 9, 64)
    result = run(transformer_block(), x=npy(x))
    assert f"device: {device}" in result.stderr and "y: float32 2x9x64" in result.stdout
    wanted = abreast.load(transformer_block(), device).run({"x": x})["y"]
    np.testing.assert_array_equal(np.load(run.directory / "y.npy"), wanted)


X = normal(2, 3, 4)
NPY_FORMS = {
    "version 2": npy(X, (2, 0)),
    "version 3": npy(X, (3, 0)),
    "fortran": npy(np.asfortranarray(X)),
    "big-endian": npy(X.astype(">f4")),
    "all at once": npy(np.asfortranarray(X.astype(">f8"))),
}


@pytest.mark.parametrize("form", NPY_FORMS)
def test_run_reads_every_form_of_npy(run, form):
    run(doubler(shape=X.shape), x=NPY_FORMS[form])
    np.testing.assert_array_equal(np.load(run.directory / "y.npy"), 2 * X)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float16", (3,)), ("int64", ()), ("uint8", (2, 2)), ("float32", (0, 4))], ids=str
)
def test_run_writes_what_numpy_reads(run, dtype, shape):
    run(doubler(dtype, ["batch", *shape[1:]] if shape else []), x=npy(np.full(shape, 3, dtype)))
    y = np.load(run.directory / "y.npy")
    assert (y.dtype, y.shape) == (dtype, shape) and np.all(y == 6)


def test_run_converts_integers_that_fit(run):
    run(embedding(), ids=npy(np.array([[2, -1]], np.int32)))
    assert np.load(run.directory / "y.npy")[0, :, 0].tolist() == [8, 36]


@pytest.mark.parametrize(
    ("wanted", "given", "value"),
    [("int32", "int64", 2**31), ("int64", "uint64", 2**63), ("uint8", "int8", -1)],
)
def test_run_never_changes_an_integer(run, wanted, given, value):
    assert f"cannot hold {value}" in run(doubler(wanted, [1]), 1, x=npy(np.array([value], given))).stderr


HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
BAD_NPY = {
    "empty": (b"", "not a .npy file"),
    "text": (b"1 2 3 4\n5 6 7 8\n", "not a .npy file"),
    "version": (b"\x93NUMPY\x04\x00\x00\x00", "version"),
    "short header": (npy(X)[:20], "truncated"),
    "short data": (npy(X)[:-1], "truncated"),
    "long header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header is over"),
    "objects": (npy(np.array([None])), "elements are not"),
    "records": (npy(np.zeros(2, "f4,f4")), "elements are not"),
    "no shape": (npy_with_header("{'descr': '<f4', 'fortran_order': False}"), "malformed"),
    "unclosed": (npy_with_header(HEADER[:-1] % "(1, 4"), "malformed"),
    "negative": (npy_with_header(HEADER % "(-1, 4)"), "malformed"),
    "terabytes": (npy_with_header(HEADER % f"({2**40}, 4)"), "truncated"),
    "overflow": (npy_with_header(HEADER % f"({2**40}, {2**40})"), "too large"),
    "nine axes": (npy(np.ones((1,) * 9, np.float32)), "8 axes"),
    "wrong type": (npy(np.ones((1, 4), np.int64)), "must be float32, but int64"),
    "wrong size": (npy(np.ones((1, 5), np.float32)), "1, 5"),
}


@pytest.mark.parametrize("kind", BAD_NPY)
def test_run_refuses_a_bad_input_file(run, kind):
    content, phrase = BAD_NPY[kind]
    assert phrase in run(doubler(), 1, x=content).stderr
    assert not run.directory.exists()


def test_run_names_missing_and_unknown_inputs(run):
    assert "missing input 'x'" in run(doubler(), 1).stderr
    assert "unknown input 'z'" in run(doubler(), 1, z=npy(X)).stderr


def test_run_reports_files_that_it_cannot_use(command, saved, tmp_path):
    model, x = saved(doubler()), saved(npy(X[0]), "x.npy")
    assert "absent.onnx" in command("run", tmp_path / "absent.onnx", status=1).stderr
    assert "No such file" in command("run", model, "--input", f"x={tmp_path}/absent", status=1).stderr
    assert "Not a directory" in command("run", model, f"--input=x={x}", "--output-dir", x, status=1).stderr
    assert "twice" in command("run", model, f"--input=x={x}", f"--input=x={x}", status=1).stderr


def test_awkward_names_stay_inside_the_directory_and_apart(run, command, saved, tmp_path):
    files = {
        "logits.0": "logits.0",
        "../up": "%2E.%2Fup",
        "a/b": "a%2Fb",
        "a%2Fb": "a%252Fb",
        "..": "%2E.",
        "\x1b[31m\n": "%1B[31m%0A",
        "结果": "结果",
        "n" * 300 + "1": "n" * 200 + "%~7",
        "n" * 300 + "2": "n" * 200 + "%~8",
    }
    nodes = [node("Add", ["x=1", f"c{i}"], [name]) for i, name in enumerate(files)]
    constants = {f"c{i}": np.float32(i) for i in range(len(files))}
    model = make_model(nodes, {"x=1": PORT}, dict.fromkeys(files, PORT), constants)
    result = run(model, **{"x=1": npy(np.zeros((1, 4), np.float32))})
    assert set((tmp_path / "out").rglob("*.npy")) == {
        run.directory / f"{stem}.npy" for stem in files.values()
    }
    assert [np.load(run.directory / f"{stem}.npy")[0, 0] for stem in files.values()] == list(
        range(len(files))
    )
    assert len(result.stdout.splitlines()) == len(files) and "结果" in result.stdout
    assert "\x1b" not in result.stdout + command("inspect", saved(model)).stdout


def test_inspect_shows_the_ports(command, saved, device):
    text = command("inspect", saved(embedding()), "--device", device).stdout
    assert all(word in text for word in ("ids", "int64", "batch", "sequence", "float32"))


def test_load_options_reach_the_library(command, saved, device):
    line = ["inspect", saved(transformer_block()), "--device", device]
    assert "float16" not in command(*line).stdout
    flags = ["--dtype=float16", "--no-batching", "--max-batch=3", "--reproducible", "--tf32", "--cores=1"]
    text = command(*line, *flags, "--memory-limit=1G").stdout
    assert ("1 thread)" if device == "cpu" else "float16") in text
    assert "limit" in command(*line, "--memory-limit=1K", status=1).stderr


def test_pad_reaches_the_library(command, saved, device, without_packing):
    assert (
        "pad"
        in command("inspect", saved(transformer_block()), "--device", device, "--pad=x=0", status=1).stderr
    )
    assert "ids" in command("inspect", saved(embedding()), "--device", device, "--pad", "ids=0").stdout


def test_a_missing_device_is_an_error(command, saved):
    result = command("inspect", saved(doubler()), "--device", "cuda:63", status=1)
    assert "cuda:63" in result.stderr and not result.stdout


def test_doctor_lists_a_device_that_works(command, device):
    rows = [line.split() for line in command("doctor").stdout.splitlines()]
    assert any(name.startswith(device) and state == "ok" for name, state, *_ in rows)


def test_doctor_explains_a_missing_gpu(command):
    lines = command("doctor", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stdout.splitlines()
    (cuda,) = (line for line in lines if line.startswith("cuda"))
    assert "unavailable" in cuda and any(
        cause in cuda for cause in ("driver", "CUDA_VISIBLE_DEVICES", "nvcc")
    )
    suggests_vulkan = lines[-1].startswith("To try the GPU, run 'abreast doctor --check vulkan")
    assert lines[-2 if suggests_vulkan else -1] == "auto chooses cpu"
