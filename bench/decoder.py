"""A Llama of SmolLM2-135M's sizes with seeded weights in float16, and its peer on a GPU.

    python decoder.py export FOLDER    writes logits.onnx, and tokens.onnx, which ends in an ArgMax
    python decoder.py peer CLIENTS     prints PyTorch's tokens a second

The peer is the best that PyTorch offers: a static cache, ready-made batches of one past length, fused
projections, torch.compile, a CUDA graph, and tokens that are picked on the GPU.
"""

import sys
from pathlib import Path

import onnx
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from closed_loop import calls_per_second

LAYERS, WIDTH, HIDDEN, WORDS = 30, 576, 1536, 49152
HEADS, KV_HEADS, HEAD = 9, 3, 64
KEYS = 512
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class WithPast(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS}
        heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
        self.llama = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(vocab_size=WORDS, **sizes, **heads)
        )

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, past: list[Tensor]) -> list[Tensor]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.llama(ids, mask, positions, cache).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def export(folder: Path) -> None:
    torch.manual_seed(0)
    past = [torch.randn(2, KV_HEADS, 5, HEAD).half() for _ in CACHES]
    by_token = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        WithPast().eval().half(),
        (torch.randint(WORDS, (2, 3)), torch.ones(2, 8).long(), torch.arange(5, 8).repeat(2, 1), past),
        folder / "logits.onnx",
        input_names=[
            "input_ids",
            "attention_mask",
            "position_ids",
            *(f"past_key_values.{c}" for c in CACHES),
        ],
        output_names=["logits", *(f"present.{c}" for c in CACHES)],
        dynamic_shapes=(
            by_token,
            {0: "batch", 1: "total"},
            by_token,
            [{0: "batch", 2: "past"}] * len(CACHES),
        ),
        dynamo=True,
        verbose=False,
    )
    model = onnx.load(
        folder / "logits.onnx", load_external_data=False
    )  # so the two share their weights' file
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["logits"], ["tokens"], axis=-1, keepdims=0))
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("tokens", onnx.TensorProto.INT64, list(by_token.values()))
    )
    onnx.save(model, folder / "tokens.onnx")


class PeerLayer(nn.Module):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KV_HEADS) * HEAD, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate_and_up = nn.Linear(WIDTH, 2 * HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.keys = nn.Buffer(torch.randn(batch, KV_HEADS, KEYS, HEAD))
        self.values = nn.Buffer(torch.randn(batch, KV_HEADS, KEYS, HEAD))

    def forward(self, x: Tensor, position: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).view(len(x), -1, 1, HEAD)
        q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
        q, k = (part * cos + part.roll(HEAD // 2, -1) * sin for part in (q, k))
        self.keys[:, :, position], self.values[:, :, position] = k, v
        attended = functional.scaled_dot_product_attention(q, self.keys, self.values, enable_gqa=True)
        x = x + self.out(attended.flatten(1))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class Peer(nn.Module):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(WORDS, WIDTH), nn.RMSNorm(WIDTH)
        self.layers = nn.ModuleList(PeerLayer(batch) for _ in range(LAYERS))
        self.angles = nn.Buffer(torch.rand(KEYS, HEAD))

    def forward(self, ids: Tensor, position: Tensor) -> Tensor:
        x, angles = self.words(ids), self.angles[position]
        for layer in self.layers:
            x = layer(x, position, angles.cos(), angles.sin())
        return (self.norm(x) @ self.words.weight.T).argmax(-1)


def peer_rate(batch: int) -> float:
    options = {"coordinate_descent_tuning": batch == 1}  # which turns a lone row's GEMMs into reductions
    step = torch.compile(Peer(batch).to("cuda", torch.float16), dynamic=False, options=options)
    tokens, position = torch.randint(WORDS, (batch,)).pin_memory(), torch.tensor([KEYS - 1], device="cuda")
    ids, graph = tokens.cuda(), torch.cuda.CUDAGraph()
    for _ in range(3):
        step(ids, position)
    with torch.cuda.graph(graph):
        tokens.copy_(step(ids.copy_(tokens, non_blocking=True), position), non_blocking=True)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return batch * calls_per_second([lambda: replay], 0.3)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if sys.argv[1] == "export":
        export(Path(sys.argv[2]))
    else:
        print(peer_rate(int(sys.argv[2])))
