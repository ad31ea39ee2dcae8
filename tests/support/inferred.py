"""Small models with inferred types, from ONNX's textual syntax."""

import onnx

from graphmill.formats.onnx import from_proto
from graphmill.ir.inference import infer_shapes


def parse(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1]>'
    return onnx.parser.parse_model(header + text)


def inferred(text, opset=18):
    model = from_proto(parse(text, opset))
    infer_shapes(model)
    return model


def find(model, name):
    return next(value for graph in model.graphs() for value in graph.values() if value.name == name)
