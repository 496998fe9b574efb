#!/bin/sh
# Gets Abreast as a user would, into a clean environment outside the checkout, and runs a model from many threads.
#
#     scripts/test-packages.sh PYTHON [wheel] [sdist] [git] [nvcc] [subproject] [manylinux]
#
# Each way compiles the library afresh. `git` takes the last commit, and `nvcc` builds the kernels with the compiler
# from NVIDIA's pip packages. PYTHON needs onnx. CMAKE_ARGS is passed on, as in CMAKE_ARGS=-DABREAST_CUDA=OFF.
# `manylinux` builds nothing: it tries the file that WHEEL names, which must have every part.
set -eu
python=$1 && shift
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

"$python" -c 'import onnx.parser, sys; onnx.save(onnx.parser.parse_model(sys.argv[1]), "model.onnx")' \
    '<ir_version: 10, opset_import: ["": 17]> g (float[batch, 4] x) => (float[batch, 4] y) { y = Add(x, x) }'
cp "$root/examples/threads.py" "$root/examples/minimal.c" "$root"/tests/package/consumer/* .

quietly() { "$@" >log 2>&1 || { cat log && exit 1; }; }

# With a GPU, and unless the build was told otherwise, that is where the model must run.
device=cpu
case ${CMAKE_ARGS:-} in *ABREAST_CUDA=OFF*) ;; *) ! nvidia-smi -L >/dev/null 2>&1 || device=cuda:0 ;; esac

# install_and_run REQUIREMENT
install_and_run() {
    "$python" -m venv --clear venv
    quietly venv/bin/pip install "$1"
    venv/bin/python threads.py | grep -Fx "$device [[198. 198. 198. 198.]]"
    venv/bin/abreast stress model.onnx --iterations 10
    venv/bin/abreast serve absent.onnx --port 0 2>&1 | grep '^abreast: cannot serve absent.onnx: .*No such file' # from the server
    venv/bin/python "$root/tests/package/serve_once.py" venv/bin/abreast
    grep -F torch_dynamo_backends venv/lib/*/site-packages/abreast-*.dist-info/entry_points.txt >/dev/null
    ls venv/lib/*/site-packages/abreast/py.typed venv/lib/*/site-packages/abreast/_native.pyi >/dev/null
    if grep -i 'does not provide the extra' log || venv/bin/pip freeze | grep -vi -e ^abreast -e ^numpy; then
        echo "The package must install with its cuda extra, and bring only NumPy." && exit 1
    fi
}

for way in ${*:-wheel sdist git nvcc subproject}; do
    echo "-- $way"
    rm -rf dist
    case $way in
    wheel | sdist)
        [ -d builder ] || quietly "$python" -m pip install --target builder build
        quietly env PYTHONPATH=builder "$python" -m build "--$way" --outdir dist "$root"
        ls -s --block-size=kB dist/*
        install_and_run "$(echo dist/*)[cuda]"
        ;;
    git) install_and_run "git+file://$root" ;;
    nvcc)
        quietly env ABREAST_FETCH_NVCC=1 CMAKE_ARGS= "$python" -m pip wheel --verbose --no-deps -w dist "$root"
        grep -F 'Building CUDA kernels' log >/dev/null
        ls -s --block-size=kB dist/*
        install_and_run dist/*.whl
        ;;
    manylinux)
        install_and_run "$WHEEL"
        venv/bin/abreast doctor | tee log
        if grep -F 'this build' log; then
            echo "The wheel must have every part." && exit 1
        fi
        ;;
    subproject)
        # shellcheck disable=SC2086
        quietly cmake -S . -B build -DABREAST_SOURCE="$root" ${CMAKE_ARGS:-}
        quietly cmake --build build --parallel "$(nproc)"
        for library in abreast abreast_static; do
            "build/c_with_$library" | grep -Fx 2
            "build/cpp_with_$library" | grep -Fx 20
        done
        ;;
    *) echo "There is no way '$way'." && exit 2 ;;
    esac
done
