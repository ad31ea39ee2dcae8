"""Models from ONNX's textual syntax."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser

from graphmill.formats.onnx import from_proto
from graphmill.ir import Array, DType, Graph

DEFAULT_OPSET = 18
UNSPECIFIED = "any values"
"""The doc string of a constant that the text declares without values."""


def parse_proto(text: str, *, opset: int = DEFAULT_OPSET) -> onnx.ModelProto:
    """A text without a header gets one. A tensor without values is a seeded random constant."""
    if not text.lstrip().startswith("<"):
        imports = [onnx.helper.make_opsetid("", opset)]
        if "ai.onnx.ml." in text:
            imports.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
        version = max(4, onnx.helper.find_min_ir_version_for(imports))
        listed = ", ".join(f'"{entry.domain}": {entry.version}' for entry in imports)
        text = f"<ir_version: {version}, opset_import: [{listed}]>\n{text}"
    model = onnx.parser.parse_model(text)
    for graph in _graphs(model.graph):
        defined = {name for node in graph.node for name in node.output}
        defined |= {item.name for item in graph.input} | {item.name for item in graph.initializer}
        for info in [info for info in graph.value_info if info.name not in defined]:
            graph.initializer.append(_random(info))
            graph.value_info.remove(info)
    return model


def parse_model(text: str, *, opset: int = DEFAULT_OPSET) -> Graph:
    """As `parse_proto`, imported into the IR."""
    return from_proto(parse_proto(text, opset=opset))


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _random(info: onnx.ValueInfoProto) -> onnx.TensorProto:
    dtype = DType(info.type.tensor_type.elem_type)
    shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
    rng = np.random.default_rng(zlib.crc32(info.name.encode()))
    values: Array
    if dtype.is_float:
        values = rng.uniform(-1, 1, shape)
    else:
        lowest, highest = dtype.limits
        values = rng.integers(int(max(lowest, -100)), int(min(highest, 100)), shape, endpoint=True)
    tensor = onnx.numpy_helper.from_array(np.asarray(values).astype(dtype.numpy), info.name)
    tensor.doc_string = UNSPECIFIED
    return tensor
