#!/bin/sh
# Cross-compiles the CPU back end's tests for 64-bit Arm, and runs them on the NEON kernels under qemu.
#
#     scripts/test-arm.sh BUILD JOBS [CMAKE_FLAG...]
set -eu
build=$(mkdir -p "$1" && cd "$1" && pwd) jobs=$2
shift 2
cd "$(dirname "$0")/.."

# Arm's cmocka is unpacked here, so that the system's own list of architectures stays as it is.
cmocka=$build/usr/lib/aarch64-linux-gnu/libcmocka.so.0
[ -e "$cmocka" ] || (
    cd "$build" && mkdir -p lists/partial
    apt="apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists=$build/lists"
    $apt update && $apt download libcmocka0 && dpkg -x libcmocka0_*.deb .
)

cmake -S . -B "$build" --log-level=NOTICE "$@" -DABREAST_TESTS=ON -DABREAST_CUDA=OFF -DABREAST_VULKAN=OFF -DCMOCKA="$cmocka" \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
cmake --build "$build" --parallel "$jobs" --target test_conformance test_cpu_kernels

# Every test of the vector code, but those at the sizes of whole models, which take minutes under emulation.
export ABREAST_CPU_ISA=neon QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
qemu-aarch64 "$build/tests/test_cpu_kernels"
qemu-aarch64 "$build/tests/test_conformance" cpu elementwise_ matmul_edges matmul_strides matmul_passes matmul_gelu \
    conv_channel conv_windows conv_groups conv_epilogues pool_ attention_lengths attention_masks \
    attention_large reduce_lengths norm_ softmax_ reproducible recurrent_ integer_ weight_only_
