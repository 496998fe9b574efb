"""Writes the fuzzers' first inputs into FOLDER/models and FOLDER/arrays."""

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


for name, write in {"models": write_models, "arrays": write_arrays}.items():
    Path(sys.argv[1], name).mkdir(parents=True, exist_ok=True)
    write(Path(sys.argv[1], name))
