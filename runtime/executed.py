"""Which kernels onnxruntime runs for a model's convolutions and matrix products.

The file does not tell: on loading, the runtime fuses some quantized patterns and not others.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from graphmill.runtime.session import save_optimized

_INTEGER_KERNELS = frozenset(
    {
        "ConvInteger",
        "DynamicQuantizeMatMul",
        "MatMulInteger",
        "MatMulIntegerToFloat",
        "QAttention",
        "QGemm",
        "QLinearConv",
        "QLinearMatMul",
    }
)
_FLOAT_KERNELS = frozenset(
    {
        "Conv",
        "ConvTranspose",
        "FusedConv",
        "FusedGemm",
        "FusedMatMul",
        "Gemm",
        "MatMul",
        "MatMulNBits",  # Its weights are integers, but its input and its sums are floats.
    }
)
_FUSED_NAME = re.compile(r"^fused |(/\w+Fusion\w*/?|_token_\d+|_bias)+$")
"""What the runtime adds to the name of a node that it fuses."""
_WIDENED = "InsertedPrecisionFreeCast_"
"""What it adds to the name of a float16 value that it computes in float32."""


@dataclass(frozen=True)
class ExecutedLayer:
    name: str
    """That of the model's node where the runtime keeps it, else that of the kernel's output."""
    kernel: str
    is_integer: bool


def executed_layers(path: Path) -> list[ExecutedLayer]:
    """The heavy operators that the CPU provider runs, those in bodies too. Raises RunError."""
    with tempfile.TemporaryDirectory(prefix="graphmill-") as folder:
        saved = Path(folder) / "executed.onnx"
        save_optimized(path, saved)
        executed = onnx.load(saved, load_external_data=False)
    return [
        ExecutedLayer(_name(node), node.op_type, node.op_type in _INTEGER_KERNELS)
        for node in _nodes(executed.graph)
        if node.op_type in _INTEGER_KERNELS or node.op_type in _FLOAT_KERNELS
    ]


def _name(node: onnx.NodeProto) -> str:
    return _FUSED_NAME.sub("", node.name) or node.output[0].removeprefix(_WIDENED)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)
