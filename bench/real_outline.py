"""Takes a published model to a machine with no network: its graph and requests, without its large weights.

    python real_outline.py pack build/models/real/kokoro-published kokoro-outline
    python real_outline.py fill kokoro-outline build/models/seeded/kokoro-published

Each weight that was left out comes back as seeded noise with its mean and range, and half its deviation: with
all of it, Kokoro's samples pass ten million.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

MOST_KEPT = 2048  # elements: biases, scales and tables of sizes stay as they are
# Untrained, Kokoro drawls and never voices a frame. These give it a natural pace, and both kinds of frame.
SHIFTS = {"encoder.predictor.duration_proj.linear_layer.bias": -4, "encoder.predictor.F0_proj.bias": 5.15}


def pack(weight: onnx.TensorProto) -> None:
    values = numpy_helper.to_array(weight)
    if values.size > MOST_KEPT and values.dtype in (np.float32, np.int8, np.uint8):
        figures = json.dumps([float(figure(values)) for figure in (np.mean, np.std, np.min, np.max)])
        kept = {"name": weight.name, "dims": values.shape, "data_type": weight.data_type}
        weight.CopyFrom(onnx.TensorProto(**kept, doc_string=figures))


def fill(weight: onnx.TensorProto, seed: int) -> None:
    if weight.doc_string and not weight.raw_data:
        mean, deviation, least, most = json.loads(weight.doc_string)
        noise = np.random.default_rng(seed).standard_normal(tuple(weight.dims), np.float32)
        dtype = helper.tensor_dtype_to_np_dtype(weight.data_type)
        weight.raw_data = (noise * (deviation / 2) + mean).clip(least, most).astype(dtype).tobytes()
    elif weight.name in SHIFTS:
        weight.raw_data = (numpy_helper.to_array(weight) + np.float32(SHIFTS[weight.name])).tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("pack", "fill"))
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    args = parser.parse_args()
    model = onnx.load(args.source / "model.onnx")
    for seed, weight in enumerate(model.graph.initializer):
        if args.action == "pack":
            pack(weight)
        else:
            fill(weight, seed)
    shutil.copytree(args.source, args.target, ignore=shutil.ignore_patterns("model.onnx*"))
    onnx.save(model, args.target / "model.onnx")


if __name__ == "__main__":
    main()
