"""Whether the open parts of an archive, `extra` and `marks`, are as their readers expect."""

import json
from collections.abc import Mapping
from typing import Any

import onnx
from google.protobuf.message import Message

from graphmill.formats.onnx.fields import write_extra
from graphmill.formats.stream import schema
from graphmill.formats.stream.container import require
from graphmill.ir import Graph


def check_annotations(model: Graph) -> None:
    for root in [model, *(function.body for function in model.header.functions.values())]:
        _check(root.header.marks, schema.HEADER_MARKS)
        _check(root.header.extra, schema.HEADER_EXTRA, onnx.ModelProto())
        for graph in root.graphs():
            _check(graph.extra, schema.GRAPH_EXTRA, onnx.GraphProto())
            for node in graph.nodes():
                if node.extra:
                    _check(node.extra, schema.NODE_EXTRA, onnx.NodeProto())


def _check(held: Mapping[str, Any], forms: Mapping[str, Any], proto: Message | None = None) -> None:
    """Other keys are a plug-in's own."""
    for key in held.keys() & forms:
        require(schema.fits(held[key], forms[key]), f'its annotation "{key}" has a wrong form')
        if proto is not None and forms[key] is schema.MESSAGES:
            json.dumps(held[key], ensure_ascii=False).encode()  # A lone surrogate breaks protobuf.
            write_extra(proto, held, key)
