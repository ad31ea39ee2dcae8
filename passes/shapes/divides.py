"""Protecting the divisions whose rounding decides a size or an index."""

from __future__ import annotations

from collections.abc import Iterator

from graphmill.ir import Graph, Node, Value
from graphmill.passes import ModelPass, register

_SIZE_INPUTS_FROM = {
    **dict.fromkeys(["ConstantOfShape", "Range"], 0),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Slice", "Split", "Resize", "Upsample"], 1),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND", "TopK"], 1),
}
SIZE_INPUTS = {
    "Pad": slice(1, 2),
    "OneHot": slice(0, 2),
    **{name: slice(first, None) for name, first in _SIZE_INPUTS_FROM.items()},
}
LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN")


@register
class MarkPrecisionSensitiveDivides(ModelPass):
    """Mark `keep_precision` on each float Div that a size or an index is computed from.

    No rule turns such a Div into a Mul or reorders it: Floor(41 / 41) is 1, and with the
    reciprocal it may be 0. What a Conv, a matrix product or a recurrent layer has gone into is
    passed over, since its rounding is not fixed anyway.
    """

    def run_on_model(self, model: Graph) -> bool:
        nodes = list(model.walk())
        pending = [v for n in nodes if n.op in SIZE_INPUTS for v in n.inputs[SIZE_INPUTS[n.op]]]
        seen, changed = inexact_values(nodes), False
        while pending:
            if (value := pending.pop()) is None or value in seen:
                continue
            seen.add(value)
            pending += sources_of(value)
            node = value.produced_by("Div")
            if node is None or not value.dtype.is_float or "keep_precision" in node.marks:
                continue
            if not self.transformation_callback(node):
                node.marks["keep_precision"] = "it decides a size or an index"
                changed = True
        return changed


def inexact_values(nodes: list[Node]) -> set[Value]:
    values: set[Value] = set()
    for node in nodes:
        if node.op in LAYERS or not values.isdisjoint(node.inputs):
            values.update(value for value in node.outputs if value.dtype.is_float)
    return values


def sources_of(value: Value) -> Iterator[Value]:
    node = value.producer
    if node is None and value not in value.graph.initializers:
        node = value.graph.owner
    if node is not None and node.op not in ("Shape", "Size"):
        yield from node.operands
        for body in node.bodies:
            yield from body.outputs
