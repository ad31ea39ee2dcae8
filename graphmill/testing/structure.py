"""Whether two graphs are the same, up to inner names and the order of nodes."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Graph, Node, Tensor, Value
from graphmill.ir.attributes import Attr, AttrKind
from graphmill.ir.schemas import COMMUTATIVE_OPS
from graphmill.testing.text import UNSPECIFIED


def same_structure(actual: Graph, expected: Graph) -> bool:
    return _Comparison().graphs(actual, expected)


class _Comparison:
    def __init__(self) -> None:
        self._known: dict[tuple[Value, Value], bool] = {}

    def graphs(self, actual: Graph, expected: Graph) -> bool:
        def sizes(graph: Graph) -> tuple[int, ...]:
            return len(graph.inputs), len(graph.outputs), len(graph.nodes())

        if sizes(actual) != sizes(expected):
            return False
        self._known |= dict.fromkeys(zip(actual.inputs, expected.inputs, strict=True), True)
        return all(map(self._values, actual.outputs, expected.outputs))

    def _values(self, actual: Value | None, expected: Value | None) -> bool:
        if actual is None or expected is None:
            return actual is expected
        if (actual, expected) not in self._known:
            self._known[actual, expected] = self._definitions(actual, expected)
        return self._known[actual, expected]

    def _definitions(self, actual: Value, expected: Value) -> bool:
        if isinstance(actual, Const) and isinstance(expected, Const):
            unspecified = UNSPECIFIED in (expected.doc, expected.tensor.doc)
            return _same_tensor(actual.tensor, expected.tensor, unspecified)
        left, right = actual.producer, expected.producer
        if left is None or right is None:
            return False
        same_slot = left.outputs.index(actual) == right.outputs.index(expected)
        return same_slot and self._nodes(left, right)

    def _nodes(self, actual: Node, expected: Node) -> bool:
        def made(node: Node) -> list[int]:
            return [slot for slot, value in enumerate(node.outputs) if value.name]

        if actual.op != expected.op or made(actual) != made(expected):
            return False
        slots = range(max(len(actual.inputs), len(expected.inputs)))
        left, right = ([node.input(slot) for slot in slots] for node in (actual, expected))
        orders = [left, left[::-1]] if actual.op in COMMUTATIVE_OPS else [left]
        return any(all(map(self._values, order, right)) for order in orders) and all(
            self._attrs(actual.attrs.find(name), expected.attrs.find(name))
            for name in {*actual.attrs, *expected.attrs}
        )

    def _attrs(self, actual: Attr | None, expected: Attr | None) -> bool:
        if actual is None or expected is None or len(actual.items) != len(expected.items):
            return False
        match actual.kind.item:
            case AttrKind.GRAPH:
                return all(map(self.graphs, actual.items, expected.items))
            case AttrKind.TENSOR:
                return all(map(_same_tensor, actual.items, expected.items))
            case AttrKind.FLOAT:
                return bool(np.allclose(actual.items, expected.items, 1e-5, 0, equal_nan=True))
        return actual.items == expected.items


def _same_tensor(actual: Tensor, expected: Tensor, unspecified: bool = False) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if unspecified or not actual.dtype.is_float:
        return unspecified or actual.key() == expected.key()
    left, right = (tensor.array().astype(np.float64) for tensor in (actual, expected))
    return bool(np.allclose(left, right, max(1e-5, actual.dtype.epsilon), 0, equal_nan=True))
