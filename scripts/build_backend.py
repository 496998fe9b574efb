"""The package's build backend: scikit-build-core's, with nvcc from NVIDIA's pip packages where that helps.

Running needs only NVIDIA's driver, but building the kernels needs nvcc. So on a machine that has the driver
and no toolkit, nvcc joins the build's own requirements. It is not installed with the package.
"""

from __future__ import annotations

import ctypes
import importlib.metadata
import os
import shutil
from typing import Any

from scikit_build_core import build as _base
from scikit_build_core.build import *  # noqa: F403 - the hooks that need no change

COMPILER = "cuda-toolkit[nvcc,cudart,cccl]==13.0.*"
OLDEST_DRIVER = 13000  # that runs what this compiler makes; earlier pip packages have no nvcc

Settings = dict[str, Any] | None


def _driver_version() -> int:
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return 0
    return version.value


def _has_toolkit() -> bool:
    """Looks where the CUDA back end's CMakeLists.txt does."""
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    return bool(shutil.which("nvcc") or any(shutil.which(f"{home}/bin/nvcc") for home in homes if home))


def _wants_compiler(settings: Settings) -> bool:
    if choice := os.environ.get("ABREAST_FETCH_NVCC"):
        return choice != "0"
    options = f"{os.environ.get('CMAKE_ARGS')} {settings}"
    chosen_by_user = "ABREAST_CUDA" in options or "ABREAST_NVCC" in options
    return not chosen_by_user and not _has_toolkit() and _driver_version() >= OLDEST_DRIVER


def _with_compiler(settings: Settings) -> Settings:
    """Points CMake at the pip package's nvcc, if that is wanted and there."""
    packages = importlib.metadata.distributions(name="nvidia-cuda-nvcc") if _wants_compiler(settings) else ()
    for file in (file for package in packages for file in package.files or () if file.name == "nvcc"):
        return {"cmake.define.ABREAST_NVCC": str(file.locate())} | (settings or {})
    return settings


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    compiler = [COMPILER] if _wants_compiler(config_settings) else []
    return [*_base.get_requires_for_build_wheel(config_settings), *compiler]


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return str(_base.build_wheel(wheel_directory, _with_compiler(config_settings), metadata_directory))
