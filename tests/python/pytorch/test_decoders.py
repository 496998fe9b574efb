"""Decoders of several families, from both of PyTorch's exporters, step with states as PyTorch does."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import abreast

LAYERS, WORDS = 2, 97
SIZES = {"vocab_size": WORDS, "hidden_size": 128, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
GATED = SIZES | {"intermediate_size": 192, "num_key_value_heads": 2, "pad_token_id": 0}
FAMILIES = {
    "llama": GATED,
    "qwen2": GATED,
    "qwen3": GATED | {"head_dim": 128},
    "gemma": GATED | {"head_dim": 256, "num_key_value_heads": 1},
    "phi3": GATED,
    "mistral": GATED | {"sliding_window": 8},
    "gpt2": SIZES,
    "gpt_neox": SIZES | {"intermediate_size": 192},
    "opt": SIZES | {"ffn_dim": 192, "word_embed_proj_dim": 128},
}
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class WithPast(nn.Module):
    def __init__(self, family, attention, kept_logits=0):
        super().__init__()
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **FAMILIES[family], initializer_range=0.1)
        self.inner = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=attention
        ).eval()
        self.kept_logits = kept_logits
        for name, weight in self.inner.named_parameters():  # ones and zeros would be folded away
            if "norm" in name or "bias" in name:
                weight.data += torch.randn_like(weight) / 10

    def forward(self, ids, mask, positions, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        given = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
        logits = self.inner(ids, **given, logits_to_keep=self.kept_logits).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


@torch.no_grad()
def export(module, exporter):
    ids = torch.randint(WORDS, (2, 8))
    past = module(ids[:, :5], torch.ones(2, 5).long(), torch.arange(5).repeat(2, 1), [])[1:]
    example = (
        ids[:, 5:],
        torch.ones(2, 8).long(),
        torch.arange(5, 8).repeat(2, 1),
        [t.contiguous() for t in past],
    )
    inputs = ["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{c}" for c in CACHES)]
    names = {"input_names": inputs, "output_names": ["logits", *(f"present.{c}" for c in CACHES)]}
    by_token, by_key = {0: "batch", 1: "sequence"}, {0: "batch", 1: "total"}
    pasts = [{0: "batch", 2: "past"}] * len(CACHES)
    if exporter == "dynamo":
        shapes = by_token, by_key, by_token, pasts
        program = torch.onnx.export(module, example, **names, dynamic_shapes=shapes, verbose=False)
        return program.model_proto.SerializeToString()
    file, axes = io.BytesIO(), dict(zip(inputs, [by_token, by_key, by_token, *pasts], strict=True))
    torch.onnx.export(module, example, file, **names, dynamic_axes=axes, dynamo=False, opset_version=18)
    return file.getvalue()


@torch.no_grad()
def check_conversation(model, module, seed, tolerance):
    """Each step's logits are those that PyTorch gives for the whole text at once."""
    random = np.random.default_rng(seed)
    ends = np.cumsum([1 + 5 * seed, 1, 1, 3, 1])
    ids = random.integers(1, WORDS, (1 + seed % 2, ends[-1]))
    wanted = module.inner(torch.tensor(ids)).logits.numpy()
    with model.new_state() as state:
        for end in ends:
            step = {
                "input_ids": ids[:, state.length : end],
                "attention_mask": np.ones((len(ids), end), np.int64),
                "position_ids": np.tile(np.arange(state.length, end), (len(ids), 1)),
            }
            got = model.run(step, state=state)["logits"]
            expected = wanted[:, end - got.shape[1] : end]
            assert np.linalg.norm(got - expected) < tolerance * np.linalg.norm(expected)


def check_decoder(module, exporter, device, paging):
    file = export(module.eval(), exporter)
    for dtype, tolerance in [(None, 1e-4), *([("float16", 1e-2)] if device != "cpu" else [])]:
        with abreast.load(file, device, dtype=dtype) as model, ThreadPoolExecutor(8) as pool:
            if not device.startswith("vulkan"):
                line = next(line for line in model.report.splitlines() if line.startswith("paging"))
                assert paging in line
            for future in [
                pool.submit(check_conversation, model, module, seed, tolerance) for seed in range(8)
            ]:
                future.result()


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_steps_in_pages(family, exporter, device):
    check_decoder(WithPast(family, "sdpa"), exporter, device, "yes; steps and prompts")


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_attention_that_is_spelled_out_steps_in_pages(family, exporter, device):
    check_decoder(WithPast(family, "eager"), exporter, device, "yes; steps and prompts")


def test_a_file_that_keeps_only_its_last_logits_steps_in_pages(device):
    check_decoder(WithPast("llama", "sdpa", kept_logits=1), "dynamo", device, "yes; steps of one token")
