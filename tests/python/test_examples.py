"""The examples, the demo, and every C and Python block in the README, run as a reader would run them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from onnx_models import doubler

ROOT = Path(__file__).parents[2]


def programs(language, example):
    """The README's blocks in `language`, which must include the example."""
    blocks = re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE
    )
    assert (ROOT / "examples" / example).read_text() in blocks
    return blocks


@pytest.mark.parametrize("library", ["libabreast.so", "libabreast.a"])
def test_c_in_the_readme(library, build_directory, command, saved, tmp_path):
    saved(doubler())
    outputs = []
    for source in programs("c", "minimal.c"):
        compiler = [
            os.environ.get("CC", "cc"),
            "-std=c11",
            "-Wall",
            "-Wextra",
            "-Werror",
            f"-I{ROOT}/include",
        ]
        linking = [build_directory / library, f"-Wl,-rpath,{build_directory}", "-pthread", "-ldl", "-lm"]
        subprocess.run([*compiler, saved(source.encode(), "main.c"), *linking], cwd=tmp_path, check=True)
        outputs.append(command(program=tmp_path / "a.out", cwd=tmp_path).stdout)
    assert "2\n" in outputs


def test_the_c_example_reports_a_failure(build_directory, command, tmp_path):
    program = build_directory / "examples/example_minimal"
    assert "model.onnx" in command(program=program, cwd=tmp_path, status=1).stderr


def test_python_in_the_readme(python, saved):
    saved(doubler())
    outputs = [python("-c", source) for source in programs("python", "threads.py")]
    assert any("[[198. 198. 198. 198.]]" in output for output in outputs)


def run_demo(python, device, **environment):
    text = python(ROOT / "examples/demo.py", "--device", device, "--seconds", 0.1, **environment)
    assert re.findall(r"^ +(\d+) +[\d,]+ +[\d.]+x$", text, re.MULTILINE) == ["1", "2", "4", "8", "16"]
    return text


@pytest.mark.usefixtures("minilm")
def test_the_demo_finds_the_nearest_sentence(python, device):
    assert "Nearest: Knead the dough" in run_demo(python, device)


def test_the_demo_works_offline(python, device, tmp_path):
    text = run_demo(python, device, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "offline" in text and "generated model" in text
