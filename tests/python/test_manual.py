"""The examples in the manual run as they are typed."""

import os
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_python_page(python):
    """The PyTorch examples are left out, since an export in a new process is slow."""
    output = python("-c", "\n".join(block for block in blocks("python.md", "python") if "torch" not in block))
    doubled = "[[2. 2. 2. 2.]]"
    assert output.splitlines() == [*[doubled] * 3, "[[4. 4. 4. 4.]]", *[doubled] * 2]


def test_the_page_on_state(python):
    (block,) = blocks("state.md", "python")
    assert python("-c", block) == "[[3. 3.]] [[3. 3.]]\n"


def test_the_page_on_onnx_runtime(python):
    python("-c", blocks("python.md", "python")[0])
    outputs = [python("-c", block) for block in blocks("onnxruntime.md", "python")]
    assert outputs == ["[[2. 2. 2. 2.]]\n", "True\n"]


def test_the_command_line_page(python, command, tmp_path):
    python("-c", blocks("python.md", "python")[0])
    (script,) = blocks("command-line.md", "sh")
    path = f"{Path(command.program).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = command("-ec", script, program="/bin/sh", cwd=tmp_path, env=os.environ | {"PATH": path})
    assert (tmp_path / "out/y.npy").exists() and "requests/s" in result.stdout and "PASSED" in result.stdout
