#!/bin/sh
# Installs whatever a make target needs and this machine lacks, and prints the Python interpreter to use.
#
#     scripts/setup.sh build|c-tests|arm|macos|verify|demo|speech|serving|test|vulkan|fuzz|lint|ml|ray|workloads|models|packages|drop-in|states|wheel
#     scripts/setup.sh embedding-service|embedding-clients
#
# With PYTHON set, that interpreter is used as it is. A failed installation is only a warning, so that a machine
# with no network gets as far as the tools that it has.
set -euf
cd "$(dirname "$0")/.."
exec 3>&1 1>&2

hub="huggingface_hub tokenizers==0.*" # version 1 has another API
tests="numpy onnx onnxruntime ml_dtypes pycparser pytest tritonclient[http] prometheus_client $hub"
web="fastapi starlette==1.* uvicorn"
case "$1" in
build | c-tests | arm | verify) wanted="" ;;
demo | speech | serving) wanted="numpy onnx $hub" ;;
test | vulkan | packages | fuzz) wanted="$tests" ;;
lint) wanted="numpy ruff==0.17.8 mypy==2.5.0 $web" ;;
wheel) wanted="onnx" ;;
macos) wanted="ziglang==0.17.* scikit_build_core wheel" ;;
ml) wanted="$tests skl2onnx onnxmltools lightgbm xgboost" ;;
# Later versions of openwakeword leave their models out of the wheel.
drop-in) wanted="numpy onnxruntime silero_vad rapidocr magika fastembed piper-tts openwakeword==0.4.0 $hub" ;;
states) wanted="$tests onnxscript torch transformers requests soundfile soxr silero_vad" ;;
embedding-service) wanted="numpy onnx onnxruntime onnxscript torch transformers requests $web $hub" ;; # PyTorch exports the reranker
embedding-clients) wanted="$tests onnxscript torch transformers requests $web openai sentence_transformers" ;;
ray) wanted="$tests ray[data]" ;;
workloads | models) wanted="$tests onnxscript torch torchvision transformers timm matplotlib openvino" ;;
*) echo "setup: there is no target '$1'" && exit 2 ;;
esac
base=${PYTHON:-python3}

has_program() { command -v "$1"; }
has_header() { echo "#include <$1>" | "${CC:-cc}" -E -; }
has_libfuzzer() { echo 'int LLVMFuzzerTestOneInput;' | clang -fsanitize=fuzzer -x c -o /dev/null -; }
has_validation_layer() { test -f /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json; }
has_radv() { test -f "/usr/share/vulkan/icd.d/radeon_icd.$(uname -m).json" -o -f /usr/share/vulkan/icd.d/radeon_icd.json; }
has_cooperative_matrices() {
    echo '#include <vulkan/vulkan_core.h>' | "${CC:-cc}" -E -dM - | grep 'define VK_KHR_cooperative_matrix ' &&
        glslangValidator -V --target-env vulkan1.2 -o /dev/null src/backends/vulkan/shaders/gemm_cooperative.comp
}
has_python_headers() {
    "$base" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}

# has_modules INTERPRETER NAME[[EXTRA]][==VERSION]...
has_modules() {
    interpreter=$1 && shift
    "$interpreter" - "$@" 2>/dev/null <<'END'
import fnmatch, importlib.metadata, importlib.util, sys

for name, _, version in (requirement.partition("==") for requirement in sys.argv[1:]):
    assert importlib.util.find_spec(name.partition("[")[0]) or importlib.metadata.version(name)
    assert not version or fnmatch.fnmatch(importlib.metadata.version(name), version)
END
}

# need PACKAGE CHECK...
packages=""
need() {
    package=$1 && shift
    "$@" >/dev/null 2>&1 || packages="$packages $package"
}

install_packages() {
    echo "setup: installing$packages"
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq -o Acquire::Retries=0 -o Acquire::http::Timeout=15 || true
    # shellcheck disable=SC2086
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages
}

# Debian 12's glslang and Vulkan headers predate cooperative matrices. If this gets none, the build says so.
fetch_glslang() {
    case ${CMAKE_FLAGS:-} in *ABREAST_VULKAN=OFF*) return ;; esac
    if [ -n "${VULKAN_SDK:-}" ] || [ -x build-glslang/bin/glslangValidator ] ||
        { ! has_program micromamba || has_cooperative_matrices; } >/dev/null 2>&1; then
        return
    fi
    echo "setup: installing glslang and Vulkan's headers in build-glslang"
    micromamba create --quiet --yes --prefix "$PWD/build-glslang" --override-channels --channel conda-forge \
        glslang=16 libvulkan-headers=1.4 || { rm -rf build-glslang && echo "setup: could not install them; going on without"; }
}

# On a Mac nothing is installed unasked: this says what to run.
name_homebrew_packages() {
    for package in $packages; do
        case $package in
        build-essential) echo "setup: run xcode-select --install" ;;
        libmicrohttpd-dev | libjansson-dev) ;; # the server is for Linux
        libcmocka-dev) echo "setup: run brew install cmocka" ;;
        python3-*) echo "setup: run brew install python" ;;
        clang | clang-tidy | libclang-rt-dev) echo "setup: run brew install llvm" ;;
        glslang-tools) echo "setup: run brew install glslang" ;;
        libvulkan-dev) echo "setup: run brew install vulkan-headers vulkan-loader molten-vk" ;;
        mesa-vulkan-drivers | vulkan-validationlayers) ;; # MoltenVK is the driver, and the layer is optional
        *) echo "setup: run brew install $package" ;;
        esac
    done | sort -u
}

# shellcheck disable=SC2086
choose_python() {
    if [ -n "${PYTHON:-}" ]; then
        python=$PYTHON
    elif has_modules .venv/bin/python $wanted; then
        python=$PWD/.venv/bin/python
    elif has_modules python3 $wanted; then
        python=python3
    elif echo "setup: installing $wanted in .venv" && python3 -m venv .venv &&
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --retries 2 $wanted; then
        python=$PWD/.venv/bin/python
    else
        python=$(has_modules .venv/bin/python numpy && echo "$PWD/.venv/bin/python" || echo python3)
        echo "setup: could not install the Python packages; going on with what $python has"
    fi
}

need build-essential has_header stdio.h
need cmake has_program cmake
if [ -n "$wanted" ]; then
    need python3-dev has_python_headers
    [ -n "${PYTHON:-}" ] || need python3-venv has_modules python3 ensurepip
fi
case "$1" in test | vulkan | c-tests | arm | macos | fuzz | lint) [ "${C_TESTS:-}" = OFF ] || need libcmocka-dev has_header cmocka.h ;; esac
case "$1" in build | test | packages | fuzz | lint | serving | states)
    need libmicrohttpd-dev has_header microhttpd.h
    need libjansson-dev has_header jansson.h
    ;;
esac
case "$1" in build | c-tests | macos | test | vulkan | packages | lint)
    need libvulkan-dev has_header vulkan/vulkan_core.h
    need glslang-tools has_program glslangValidator
    ;;
esac
if [ "$1" = vulkan ]; then
    need spirv-cross has_program spirv-cross
    need mesa-vulkan-drivers has_radv
    [ -n "${VULKAN_SDK:-}" ] || need vulkan-validationlayers has_validation_layer
fi
[ "$1" != test ] || need pkg-config has_program pkg-config
[ "$1" != packages ] || need git has_program git
case "$1" in speech | models | states) need espeak-ng has_program espeak-ng ;; esac
if [ "$1" = arm ]; then
    need "gcc-aarch64-linux-gnu g++-aarch64-linux-gnu" has_program aarch64-linux-gnu-g++
    need qemu-user has_program qemu-aarch64
fi
if [ "$1" = fuzz ]; then
    need clang has_program clang
    need libclang-rt-dev has_libfuzzer
fi
if [ "$1" = verify ]; then
    need spin has_program spin
    need patch has_program patch
fi
if [ "$1" = lint ]; then
    need clang-format has_program clang-format
    need clang-tidy has_program clang-tidy
fi
if [ "$(uname)" = Darwin ]; then
    name_homebrew_packages
elif [ -n "$packages" ]; then
    install_packages || echo "setup: could not install$packages; going on without"
fi
case "$(uname) $1" in "Linux build" | "Linux c-tests" | "Linux test" | "Linux vulkan" | "Linux workloads") fetch_glslang ;; esac

if [ -n "$wanted" ]; then
    choose_python
    "$python" -c 'import sys; print(sys.executable)' >&3
fi
