"""abreast doctor --check: the self-test, and that it notices each kind of fault."""

import os
import re

import pytest

import abreast

PRIMITIVES = [
    "copy",
    "elementwise",
    "matmul",
    "conv",
    "pool",
    "attention",
    "norm",
    "softmax",
    "reduce",
    "scan",
    "gather",
    "scatter",
    "sort",
    "recurrent",
]
SOFTMAX = "softmax, vectors"  # the first check that sets off sabotage/faulty_driver.c


def rows(result):
    """The outcome and the detail, by check and type."""
    table = result.stdout.partition("outcome    detail\n")[2].partition("\n\n")[0]
    return {
        (line[:26].strip(), line[26:35].strip()): (line[44:55].strip(), line[55:])
        for line in table.splitlines()
    }


def faults(result):
    return {check: found for check, found in rows(result).items() if found[0] not in ("ok", "fell back")}


@pytest.fixture
def sabotaged(command, build_directory):
    def run(sabotage, *options, fault=""):
        program = build_directory / "tests" / f"abreast_with_{sabotage}"
        env = os.environ | {"FAULT": fault, "ABREAST_CPU_ISA": ""}
        result = command("doctor", "--check", "cpu", *options, program=program, env=env, status=1)
        assert result.stdout.splitlines()[-1].startswith("FAILED")
        return result

    return run


def test_a_sound_device_passes(command, device):
    result = command("doctor", "--check", device)
    lines, found = result.stdout.splitlines(), rows(result)
    assert lines[0] == f"abreast {abreast.__version__}" and lines[2].startswith(f"device     {device}")
    assert "portable, 1 thread" in lines[3] and ("one source" in result.stdout) == (device == "cpu")
    assert lines[-1].startswith(f"PASSED: of {len(found)} checks") and not faults(result)
    covered = {(name.partition(",")[0], dtype) for name, dtype in found}
    assert covered >= {(name, dtype) for name in PRIMITIVES for dtype in ("float32", "float16")}
    on_cpu = {name.partition(",")[0] for (name, _), (outcome, _) in found.items() if outcome == "fell back"}
    assert on_cpu == ({"scatter", "sort"} if device.startswith("vulkan") else set())


def test_a_device_that_does_not_open_fails(command):
    report = command("doctor", "--check", "abacus", status=1).stdout
    assert re.search(r"^opening the device +FAILED .*abacus", report, re.M)
    assert re.search(r"^FAILED: of (\d+) checks, 0 passed.* \1 did not run$", report, re.M)


@pytest.mark.parametrize(
    ("fault", "outcome", "detail"),
    [
        ("wrong", "WRONG", "element 2367 of y (float32 37x64)"),
        ("nan", "WRONG", "is nan"),
        ("error", "FAILED", "input"),
        ("crash", "CRASHED", "signal 11"),
        ("exit", "CRASHED", "exited before the check was done"),
    ],
)
def test_a_fault_is_named_and_the_other_checks_still_run(sabotaged, fault, outcome, detail):
    result = sabotaged("faulty_driver", fault=fault)
    found = faults(result)
    assert found[SOFTMAX, "float32"][0] == outcome and detail in found[SOFTMAX, "float32"][1]
    assert all(name.startswith("softmax") for name, _ in found)
    assert result.stdout.endswith(f"{len(found)} failed and 0 did not run\n")


def test_a_hang_is_named_and_ends_the_run(sabotaged):
    result = sabotaged("faulty_driver", "--timeout", 3, fault="hang")
    check, (outcome, _) = rows(result).popitem()
    assert outcome == "HUNG" and " 0 did not run" not in result.stdout
    assert list(faults(result)) == [check]  # on a starved machine, an earlier check than the softmax


def test_a_crash_at_exit_is_named(sabotaged):
    found = faults(sabotaged("faulty_driver", fault="crash_at_exit"))
    assert {name: outcome for (name, _), (outcome, _) in found.items()} == {
        "exit while threads run": "CRASHED"
    }


def test_one_flipped_bit_among_the_threads_is_noticed(sabotaged):
    found = faults(sabotaged("flipped_bit"))
    assert {name: outcome for (name, _), (outcome, _) in found.items()} == {"threads, unmerged": "WRONG"}
