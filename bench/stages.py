"""Compares, a stage at a time, a model that magnifies rounding too much to be compared whole.

Abreast runs the whole model, and also gives out the values at some cuts. The peer then starts each stage from
those values, so no difference crosses a cut, and every node lies in a stage that must meet the usual bound.
"""

from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import TensorProto, helper

GIVEN = "given "  # starts the name of the input that stands for a cut value


def kokoro_cuts(_: onnx.GraphProto) -> list[str]:
    generator = "/decoder/decoder/generator"
    return [
        "/encoder/F0_proj/Conv_output_0",  # the pitch, which meets a threshold and a floor
        f"{generator}/m_source/l_sin_gen/Resize_1_output_0",  # phases past 10,000, whose last bit is 1e-3
        f"{generator}/STFT_output_0",  # its angles are taken even where it holds nothing but rounding
    ]


def quantized_lstms(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "DynamicQuantizeLSTM"]


def quantized_cuts(graph: onnx.GraphProto) -> list[str]:
    """The last bit of an element can decide between two of 256 steps."""
    cuts = {node.input[0] for node in graph.node if node.op_type == "DynamicQuantizeLinear"}
    cuts |= {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    cuts |= {value for node in quantized_lstms(graph) for value in (node.input[0], node.output[0])}
    return sorted(cuts - {port.name for port in graph.input})


Cuts = Callable[[onnx.GraphProto], list[str]]
CUTS: dict[str, Cuts] = {"kokoro": kokoro_cuts, "minilm_int8": quantized_cuts}


def describe(graph: onnx.GraphProto, value: str, name: str) -> onnx.ValueInfoProto:
    """A quantised value has the type of its zero point. All others that are cut are float32."""
    zeros = {
        node.input[2] for node in graph.node if node.op_type == "QuantizeLinear" and value in node.output
    }
    types = [tensor.data_type for tensor in graph.initializer if tensor.name in zeros]
    return helper.make_tensor_value_info(name, types[0] if types else TensorProto.FLOAT, None)


def tapped_and_cut(path: Path, find_cuts: Cuts) -> tuple[bytes, bytes]:
    """Two forms of a model, with the cut values after its outputs. The second also takes them as inputs."""
    model = onnx.load(path)
    graph = model.graph
    cuts = find_cuts(graph)
    graph.output.extend(describe(graph, cut, cut) for cut in cuts)
    tapped = model.SerializeToString()
    graph.input.extend(describe(graph, cut, GIVEN + cut) for cut in cuts)
    for node in graph.node:
        node.input[:] = [GIVEN + value if value in cuts else value for value in node.input]
    return tapped, model.SerializeToString()
