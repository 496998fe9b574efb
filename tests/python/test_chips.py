"""The benchmark's workloads stay within the limits of each family of NVIDIA's chips, on the mock driver."""

import json

import pytest

from workload_shapes import WORKLOADS

CAPABILITIES = "75,80,86,87,89,90,100,120"


@pytest.fixture
def refusals(python, build_directory):
    """refusals(workload, planted=False) maps each chip that refuses the workload to its error."""
    folder = build_directory / "tests/cuda"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("the mock driver is built only with nvcc and the C tests")

    def run(workload, planted=False):
        fatbin = [folder / "oversize.fatbin"] if planted else []
        arguments = [folder / "libcuda.so.1", workload, CAPABILITIES, *fatbin]
        return json.loads(python("-m", "over_mock_chips", *arguments, ABREAST_CUDA_ARCH=""))

    return run


@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_family_launches_the_workload(refusals, workload):
    assert refusals(workload) == {}


def test_an_oversize_kernel_fails_on_the_chips_with_less_shared_memory(refusals):
    errors = refusals("mlp", planted=True)
    assert list(errors) == ["sm_86", "sm_89", "sm_120"]
    assert all("shared memory, and this GPU allows 101376" in error for error in errors.values())
