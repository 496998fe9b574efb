#!/bin/sh
# Compiles and links the libraries, the command, the C tests and dist/abreast-*-macosx_*_arm64.whl, with Zig's Clang and
# its copy of Apple's headers. Nothing that it builds is run.
#
#     scripts/build-macos.sh BUILD JOBS PYTHON [CMAKE_FLAG...]
set -eu
build=$(mkdir -p "$1" && cd "$1" && pwd) jobs=$2 python=$3
oldest=11 # the first macOS for arm64
zig=$("$python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
shift 3
cd "$(dirname "$0")/.."

# CMake wants each tool to be one program.
tool() {
    name=$1 && shift
    printf '#!/bin/sh\nexec "%s" %s "$@"\n' "$zig" "$*" >"$build/$name" && chmod +x "$build/$name"
}
tool cc cc -target "aarch64-macos.$oldest.0" -idirafter "'$build/include'"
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

cat >"$build/toolchain.cmake" <<END
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 24)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER "$build/cc")
set(CMAKE_AR "$build/ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "$build/ranlib" CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL /bin/false CACHE FILEPATH "")
set(CMAKE_USER_MAKE_RULES_OVERRIDE "$build/rules.cmake")
END
# Zig's linker crashes on -bundle, and Python loads a dynamic library just as well.
echo 'set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS -shared)' >"$build/rules.cmake"
options="-DCMAKE_TOOLCHAIN_FILE=$build/toolchain.cmake -DABREAST_WERROR=ON -DABREAST_CUDA=OFF"

# shellcheck disable=SC2086
cmake -S . -B "$build/library" --log-level=NOTICE $options -DABREAST_TESTS=ON -DCMOCKA="$build/libcmocka.tbd" "$@"
cmake --build "$build/library" --parallel "$jobs"

# The extension needs the headers of a Python for macOS, and CMake wants them to be of PYTHON's own version.
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
[ "$version" != 3.10 ] || { echo "The wheel has the stable ABI of Python 3.11, so it needs that or a later one." && exit 1; }
target_python=$build/python$version
if [ ! -f "$target_python/include/python$version/Python.h" ]; then
    command -v micromamba >/dev/null || { echo "The wheel needs conda-forge's Python for macOS: install micromamba." && exit 1; }
    micromamba create --quiet --yes --prefix "$target_python" --override-channels --channel conda-forge \
        --platform osx-arm64 --no-deps "python=$version"
fi

# Stripping would spoil the signatures that the linker made, and an arm64 Mac runs nothing unsigned.
rm -rf "$build/plain"
CMAKE_ARGS="$options -DPython_INCLUDE_DIR=$target_python/include/python$version $*" CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
    ABREAST_FETCH_NVCC=0 "$python" -m pip wheel --disable-pip-version-check --no-deps --no-build-isolation \
    --config-settings build-dir="$build/package" --config-settings install.strip=false --wheel-dir "$build/plain" .
wheel=$("$python" -m wheel tags --remove --platform-tag "macosx_${oldest}_0_arm64" "$build"/plain/*.whl)
"$python" scripts/check_macos_wheel.py "$build/plain/$wheel" "$target_python/bin/python$version" "${zig%/*}/lib/libc/darwin/libSystem.tbd"
mkdir -p dist
mv "$build/plain/$wheel" dist
ls -s --block-size=kB "dist/$wheel"
