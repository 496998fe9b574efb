"""Quantised files as users get them: published, or made from trained models by ONNX Runtime's own tools.

    python quantized_files.py MODELS NAME

writes MODELS/quantized/NAME/model.onnx, and its requests beside it. SmolLM2's export must be in MODELS
already.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import transformers
from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import real_models
from real_models import Request

TOKENS = 128


def minilm(_: Path, target: Path) -> list[Request]:
    """Dynamic int8, as published."""
    subject = real_models.minilm(quantized=True)
    shutil.copy(str(subject.source), target)
    return [
        {name: np.resize(rows[0], (1, TOKENS)) for name, rows in each.items()} for each in subject.requests
    ]


def resnet50(_: Path, target: Path) -> list[Request]:
    """Static QDQ, with a scale for each channel of the weights."""
    subject = real_models.image_model(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
    requests = [{"pixels": image[None]} for image in subject.requests[-1]["pixels"]]
    calibration = iter(requests)
    reader: Any = SimpleNamespace(get_next=lambda: next(calibration, None))
    real_models.export(subject, target, dynamo=False)
    quant_pre_process(target, target, skip_symbolic_shape=True)
    quantize_static(target, target, reader, per_channel=True, activation_type=QuantType.QUInt8)
    return requests


def smollm2(models: Path, target: Path) -> list[Request]:
    """MatMulNBits in blocks of 32, at the accuracy level at which ONNX Runtime is fastest."""
    model = onnx.load(models / "optimum" / "smollm2" / "model.onnx")
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, target)
    return []


def ddddocr(_: Path, target: Path) -> list[Request]:
    """ConvInteger and DynamicQuantizeLSTM, as that package ships them."""
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([*download, "ddddocr==1.6.1"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            target.write_bytes(wheel.read("ddddocr/common_old.onnx"))
    images = np.random.default_rng(0).uniform(-1, 1, (3, 1, 1, 64, 171)).astype(np.float32)
    return [{"input1": image} for image in images]


def main() -> None:
    models, name = Path(sys.argv[1]), sys.argv[2]
    make = {each.__name__: each for each in (minilm, resnet50, smollm2, ddddocr)}[name]
    partial = models / "quantized" / f"{name}.partial"
    partial.mkdir(parents=True, exist_ok=True)
    for number, request in enumerate(make(models, partial / "model.onnx")):
        arrays: Any = request
        np.savez(partial / f"request-{number}.npz", **arrays)
    partial.rename(partial.with_suffix(""))


if __name__ == "__main__":
    main()
