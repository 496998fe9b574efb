"""The benchmark workloads: real architectures with seeded random weights.

    python workloads.py OUT_DIR [--dtype float16] [--exporter dynamo] [NAME ...]

writes OUT_DIR/NAME.onnx with a symbolic batch axis (and sequence axis, for text).
Needs torch, transformers, torchvision, onnx and onnxscript; downloads nothing.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Workload:
    build: Callable[[], nn.Module]
    request: Callable[[int], Inputs]  # one client's request, repeated n times along axis 0
    has_sequence_axis: bool = False


class TextEncoder(nn.Module):
    """BERT with masked mean pooling, as sentence-embedding models use it."""

    def __init__(self, layers: int, hidden: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(
            num_hidden_layers=layers, hidden_size=hidden, num_attention_heads=12, intermediate_size=4 * hidden
        )
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(states.dtype)
        return (states * mask).sum(1) / mask.sum(1)


class OneInput(nn.Module):
    """Gives a module's only argument the name x."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.inner(x)


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 512)
    )


def block() -> nn.Module:
    return nn.TransformerEncoderLayer(512, 8, 2048, activation="gelu", batch_first=True)


def resnet50() -> nn.Module:
    import torchvision

    return torchvision.models.resnet50()


def floats(rows: int, *shape: int) -> Callable[[int], Inputs]:
    return lambda n: {"x": torch.randn(n * rows, *shape)}


def tokens(n: int) -> Inputs:
    return {
        "input_ids": torch.randint(1000, 30000, (n, 128)),
        "attention_mask": torch.ones(n, 128, dtype=torch.long),
    }


WORKLOADS = {
    "linear": Workload(lambda: OneInput(nn.Linear(2048, 2048)), floats(64, 2048)),
    "mlp": Workload(lambda: OneInput(mlp()), floats(1, 512)),
    "block": Workload(lambda: OneInput(block()), floats(1, 128, 512)),
    "minilm": Workload(lambda: TextEncoder(6, 384), tokens, has_sequence_axis=True),
    "bert": Workload(lambda: TextEncoder(12, 768), tokens, has_sequence_axis=True),
    "resnet50": Workload(lambda: OneInput(resnet50()), floats(1, 3, 224, 224)),
}


def make_model(name: str, dtype: torch.dtype, device: str) -> nn.Module:
    torch.manual_seed(0)
    model = WORKLOADS[name].build().eval().requires_grad_(False)
    for vector in model.state_dict().values():
        if vector.dim() == 1:  # biases and norm parameters start as constants, which would hide dropping them
            vector += 0.05 * torch.randn_like(vector)
    return model.to(device, dtype)


def make_inputs(name: str, requests: int, dtype: torch.dtype) -> Inputs:
    inputs = WORKLOADS[name].request(requests)
    return {key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()}


def export(name: str, path: Path, dtype: torch.dtype, dynamo: bool) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = make_model(name, dtype, device)
    if isinstance(model, TextEncoder) and dtype == torch.float16 and not dynamo:
        # This exporter gives fused attention a float32 mask, and the file that results is not valid ONNX.
        model.bert.set_attn_implementation("eager")
    inputs = {key: value.to(device) for key, value in make_inputs(name, 2, dtype).items()}
    axes = {0: "batch", 1: "sequence"} if WORKLOADS[name].has_sequence_axis else {0: "batch"}
    shapes = dict.fromkeys(inputs, axes)
    options = (
        {"dynamic_shapes": shapes}
        if dynamo
        else {"dynamic_axes": shapes | {"y": {0: "batch"}}, "opset_version": 17}
    )
    torch.backends.mha.set_fastpath_enabled(False)  # the fused encoder layer has no ONNX form
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["y"],
        dynamo=dynamo,
        **options,
    )
    torch.backends.mha.set_fastpath_enabled(True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], default="dynamo")
    args = parser.parse_intermixed_args()
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        export(name, args.out_dir / f"{name}.onnx", getattr(torch, args.dtype), args.exporter == "dynamo")


if __name__ == "__main__":
    main()
