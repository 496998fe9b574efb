"""Writes the fuzzers' first inputs into FOLDER, which gets a folder for each kind."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

LARGEST = 4096


def write_models(folder):
    """Each node case as it is, and with all inputs but the first as constants."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        forms = [case.model.SerializeToString()]
        for port, value in list(zip(case.model.graph.input, case.data_sets[0][0], strict=True))[1:]:
            if isinstance(value, np.ndarray | np.generic):
                case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
        forms.append(case.model.SerializeToString())
        for number, form in enumerate(dict.fromkeys(forms)):
            if len(form) <= LARGEST:
                (folder / f"{case.name}-{number}").write_bytes(form)


def write_arrays(folder):
    for version in (1, 2, 3):
        for number, dtype in enumerate(["<f4", ">i8", "|b1", "<f2"]):
            with open(folder / f"{version}-{number}", "wb") as file:
                array = np.ones((2, 3, 1)[:number], dtype, order="CF"[number % 2])
                np.lib.format.write_array(file, array, (version, 0))


def write_requests(folder):
    """For each type: flat, nested and binary. See request.c for the first line."""
    widths = {"BOOL": 8, "BF16": 16} | {f"FP{bits}": bits for bits in (16, 32, 64)}
    widths |= {f"{sign}INT{bits}": bits for sign in ("", "U") for bits in (8, 16, 32, 64)}
    for name, bits in widths.items():
        last = [-1.5e-3, "-Infinity"] if "F" in name else [2 ** (bits - 1) - 1, 0.0]
        values = [0, 1, *([True, False] if name == "BOOL" else last)]
        forms = [{"data": values}, {"data": [values[:2], values[2:]]}]
        for number, form in enumerate([*forms, {"parameters": {"binary_data_size": bits // 2}}]):
            step = {
                "sequence_id": 2**63 + 1 if bits > 8 else "a",
                "sequence_start": True,
                "sequence_end": False,
            }
            request = {
                "id": "\u00e9",
                "parameters": {"binary_data_output": True, "timeout": 5, "priority": 2} | step,
                "inputs": [{"name": name, "datatype": name, "shape": [2, 2], **form}],
                "outputs": [{"name": name, "parameters": {"binary_data": False}}],
            }
            text = json.dumps(request if number else {"inputs": request["inputs"]})
            body = text if "data" in form else f"#{len(text)}\n{text}{'?' * (bits // 2)}"
            (folder / f"{name}-{number}").write_text(body)
    (folder / "raw").write_text("#0\n" + "?" * 16)
    reshaped = {"name": "INT8", "datatype": "UINT16", "shape": [1, 2, 1], "data": [[[1], [2]]]}
    (folder / "reshaped").write_text(json.dumps({"inputs": [reshaped]}))
    (folder / "order").write_text(json.dumps({"ready": True, "parameters": {"config": "", "file:1/a": ""}}))


def write_repositories(folder):
    """See repository.c for the first line."""
    configs = [
        """name: "m" platform: "onnxruntime_onnx" default_model_filename: 'a\\x62' "\\143\\u00e9\\n" """,
        """max_batch_size: 8 input [{name: "x" dims: [1, -1] reshape {shape: [-1]}}] # a comment""",
        """output <name: "y", dims: 1; reshape: {shape: []}> backend: "onnxruntime" other: -1.5e3""",
        """sequence_batching {max_sequence_idle_microseconds: 5 control_input [] state {
           input_name: "a" output_name: "b" initial_state {data_file: "f"}}}""",
        "version_policy {latest {num_versions: 2}}",
        "version_policy {specific {versions: [1, 0x2]}}",
        "version_policy {all {}}",
    ]
    for number, config in enumerate(configs):
        (folder / str(number)).write_text(f"1/ 2/ 02/ 3 x/ 10/\n{config}")


for write in (write_models, write_arrays, write_requests, write_repositories):
    kind = Path(sys.argv[1], write.__name__.removeprefix("write_"))
    kind.mkdir(parents=True, exist_ok=True)
    write(kind)
