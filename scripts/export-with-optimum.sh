#!/bin/sh
# Exports a model from Hugging Face's hub with optimum, unless FOLDER is there already.
#
#     scripts/export-with-optimum.sh PYTHON REPOSITORY TASK FOLDER
#
# optimum needs an older transformers than the rest of the project, so it gets a directory of its own beside
# FOLDER, and borrows PyTorch from PYTHON.
set -eu
python=$1 repository=$2 task=$3 folder=$4
[ ! -d "$folder" ] || exit 0
packages=$(dirname "$folder")/packages

if [ ! -d "$packages/optimum" ]; then
    "$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$packages" \
        "optimum==2.1.*" "optimum-onnx==0.1.*" "transformers==4.57.*" "tokenizers==0.22.*" "huggingface_hub==0.36.*"
fi
echo "Exporting $repository (once)."
rm -rf "$folder.partial"
PYTHONPATH=$packages PYTHONWARNINGS=ignore "$python" - "$repository" "$folder.partial" "$task" <<'END'
import sys
from optimum.exporters.onnx import main_export

main_export(sys.argv[1], sys.argv[2], task=sys.argv[3], do_validation=False)
END
mv "$folder.partial" "$folder"
