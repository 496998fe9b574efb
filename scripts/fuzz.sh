#!/bin/sh
# Builds the libFuzzer targets with Clang, and runs each from a fixed seed. A finding is saved in BUILD.
# FUZZER in the environment picks one of them.
#
#     scripts/fuzz.sh BUILD JOBS PYTHON -max_total_time=SECONDS|-runs=COUNT [CMAKE_FLAG...]
set -eu
build=$(mkdir -p "$1" && cd "$1" && pwd) jobs=$2 python=$3 limit=$4
shift 4
cd "$(dirname "$0")/.."

cmake -S . -B "$build" --log-level=NOTICE -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
    -DCMAKE_BUILD_TYPE=Debug -DABREAST_SANITIZE=address,undefined,fuzzer-no-link -DABREAST_TESTS=ON -DABREAST_CUDA=OFF -DABREAST_VULKAN=OFF \
    -DCMAKE_C_FLAGS=-DAB_MAX_LOOP_ITERATIONS=2048 "$@"
cmake --build "$build" --parallel "$jobs" --target fuzz_onnx fuzz_npy fuzz_load fuzz_request fuzz_repository
[ -d "$build/seeds/repositories" ] || "$python" tests/fuzz/seeds.py "$build/seeds"

# A file may ask for any amount of memory. Past the cap it is refused, which the library must survive.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=64
for target in onnx:models npy:arrays load:models request:requests repository:repositories; do
    name=${target%:*}
    [ "${FUZZER:-$name}" = "$name" ] || continue
    mkdir -p "$build/corpus/$name"
    if "$build/tests/fuzz/fuzz_$name" -seed=1 "$limit" -timeout=20 -rss_limit_mb=2048 \
        -malloc_limit_mb=2000000000 -close_fd_mask=2 -artifact_prefix="$build/" \
        "$build/corpus/$name" "$build/seeds/${target#*:}" 2>"$build/$name.log"; then
        echo "$name: $(tail -n 1 "$build/$name.log")"
    else
        tail -n 60 "$build/$name.log" && exit 1
    fi
done
