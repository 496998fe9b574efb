#!/bin/sh
# Compiles and links the libraries, the command and the C tests for macOS on arm64, with Zig's Clang and its copy of
# Apple's headers. Nothing that it builds is run.
#
#     scripts/build-macos.sh BUILD JOBS PYTHON [CMAKE_FLAG...]
set -eu
build=$(mkdir -p "$1" && cd "$1" && pwd) jobs=$2
zig=$("$3" -c 'import ziglang; print(ziglang.__path__[0])')/zig
shift 3
cd "$(dirname "$0")/.."

# CMake wants each tool to be one program.
tool() {
    name=$1 && shift
    printf '#!/bin/sh\nexec "%s" %s "$@"\n' "$zig" "$*" >"$build/$name" && chmod +x "$build/$name"
}
tool cc cc -target aarch64-macos -idirafter "'$build/include'"
tool ar ar
tool ranlib ranlib

# The tests link against a list of the functions in this machine's cmocka.
mkdir -p "$build/include"
cp "$(echo '#include <cmocka.h>' | cc -M -xc - | grep -o '[^ ]*/cmocka\.h')" "$build/include"
cat >"$build/libcmocka.tbd" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: '@rpath/libcmocka.0.dylib'
exports:
  - targets: [ arm64-macos ]
    symbols: [ $(nm -D --defined-only "$(cc -print-file-name=libcmocka.so)" | sed 's/.* /_/' | paste -sd, -) ]
...
END

cmake -S . -B "$build" --log-level=NOTICE \
    -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_VERSION=24 -DCMAKE_SYSTEM_PROCESSOR=arm64 \
    -DCMAKE_C_COMPILER="$build/cc" -DCMAKE_AR="$build/ar" -DCMAKE_RANLIB="$build/ranlib" \
    -DCMAKE_INSTALL_NAME_TOOL=/bin/false -DCMOCKA="$build/libcmocka.tbd" \
    -DABREAST_WERROR=ON -DABREAST_TESTS=ON -DABREAST_CUDA=OFF "$@"
cmake --build "$build" --parallel "$jobs"
