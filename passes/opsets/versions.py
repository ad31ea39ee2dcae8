"""The opsets that a model can be converted to, and the IR version that goes with each."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from graphmill.ir import Graph, Value
from graphmill.ir.census import all_graphs
from graphmill.ir.schemas import KNOWN_OPSETS
from graphmill.ir.tensor import SparseTensor

TARGETS = KNOWN_OPSETS
"""A model can be converted to any of them."""

_IR_VERSION_OF_TYPES = ((27, 14), (25, 13), (24, 12), (23, 11), (21, 10), (17, 9))
"""Element types are numbered as they came: the first number of each batch, and its IR version."""


def match_ir_version(model: Graph, *, lower: bool) -> None:
    """Give the model the IR version of its opsets, or a higher one if its content needs that.

    Before version 4 constants are listed as inputs. The IR holds them as constants either way, so
    they leave the interface of a raised model, and never become inputs that a caller may replace.
    """
    header = model.header
    imports = [onnx.helper.make_opsetid(*entry) for entry in header.opsets.items()]
    version = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    if not header.ir_version:  # The exporter chooses.
        return
    if lower:
        needed = max((need for need, _ in content_needs(model)), default=4)
        version = min(header.ir_version, max(version, needed))
    header.ir_version = version if lower else max(version, header.ir_version)
    for function in header.functions.values():
        function.body.header.ir_version = header.ir_version


def content_needs(model: Graph) -> Iterator[tuple[int, str]]:
    """Each thing besides the opsets that needs an IR version above 4, after that version."""
    if "configuration" in model.header.extra:
        yield 11, "the configuration of devices"
    for function in model.header.functions.values():
        version = 10 if function.overload else 9 if any(function.attributes.values()) else 8
        yield version, f'the local function "{function.name}"'
    for graph in all_graphs(model):
        for value in graph.values():
            if (version := _needed_by(value)) > 4:
                yield version, f'the value "{value.name}" ({value.type})'


def _needed_by(value: Value) -> int:
    for first, version in _IR_VERSION_OF_TYPES:
        if value.type.dtype >= first:
            return version
    if {"optional", "sparse"} & set(value.type.containers):
        return 8
    return 6 if isinstance(value.default, SparseTensor) else 4
