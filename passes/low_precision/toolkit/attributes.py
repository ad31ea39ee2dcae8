"""The markup: what the markup passes write on a graph, and how the later steps read it.

A node's mark holds what is its own: for each port (input) the allowed types and the granularity,
whether it passes integers through, and why it is disabled. What a region of the graph shares is
a group. Each member value holds the group's number, and the header holds the group's content,
since the identity of an object would not survive the tables.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from graphmill.ir import DType, Graph, Node, Value
from graphmill.ir.editing import MARKUP

AVERAGE_POOLS = ("AveragePool", "GlobalAveragePool")
_FEWEST_ALIGNED_LEVELS = 3


def chosen_precision(fq: Node, natural: DType | None = None) -> DType | None:
    """The integer type of a FakeQuantize: `natural` if that is allowed, else the first allowed.

    None if its consumers agree on no type. The choice binds all that shares integers with it.
    """
    allowed = allowed_precisions(fq)
    if natural is None or natural not in allowed:
        return next(iter(allowed), None)
    set_shared(fq.output, "precisions", [str(natural)])
    return natural


def allowed_precisions(fq: Node) -> list[DType]:
    """The types that a FakeQuantize may take, the preferred first."""
    names = shared(fq.output, "precisions")
    return types_for_levels(fq.attrs.int("levels")) if names is None else types_named(names)


def aligned_interval(fq: Node) -> tuple[float, float] | None:
    """The interval whose scale and zero point a FakeQuantize must take, if not its own."""
    intervals = shared(fq.output, "intervals")
    if not intervals or not shared(fq.output, "align"):
        return None
    if intervals["min_levels"] < _FEWEST_ALIGNED_LEVELS:
        return None
    low, high = intervals["combined"]
    return None if intervals["combined"] == intervals["narrowest"] else (low, high)


def port_precisions(node: Node, port: int) -> list[DType] | None:
    """The types that a port takes: None for any, and none at all if it is disabled."""
    names = port_mark(node, "precisions", port)
    return None if names is None else types_named(names)


def is_disabled(node: Node, port: int = 0) -> bool:
    """Whether a port reads floats, whatever its producer could give."""
    return port_precisions(node, port) == []


def disabled_reason(node: Node) -> str | None:
    reason: str | None = node_mark(node, "reason")
    return reason


def is_per_tensor(node: Node, port: int = 0) -> bool:
    """Whether a port takes only one scale and zero point for all of its tensor."""
    return bool(port_mark(node, "granularity", port) == "per_tensor")


def is_precision_preserved(node: Node) -> bool:
    """Whether integers pass through a node. A preserved pool is quantized like its input."""
    if node.op in AVERAGE_POOLS:
        return bool(shared(node.output, "preserved"))
    return bool(node_mark(node, "preserved"))


def precision_intersection(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """The types in both lists, in the order of the first."""
    return [dtype for dtype in first if dtype in second]


def types_for_levels(levels: int) -> list[DType]:
    """The types of activations that hold so many levels, unsigned first."""
    if levels <= 1 << 8:
        return [DType.UINT8, DType.INT8]
    return [DType.UINT16, DType.INT16] if levels <= 1 << 16 else []


def types_named(names: Iterable[str]) -> list[DType]:
    return [DType[name.upper()] for name in names]


# Rewrites copy marks shallowly, so a mark is replaced and never edited.


def node_mark(node: Node, attribute: str) -> Any:
    return node.marks.get(MARKUP, {}).get(attribute)


def set_node_mark(node: Node, attribute: str, content: object) -> bool:
    """True if that changes it."""
    if node_mark(node, attribute) == content:
        return False
    node.marks[MARKUP] = node.marks.get(MARKUP, {}) | {attribute: content}
    return True


def port_mark(node: Node, attribute: str, port: int) -> Any:
    by_port = node_mark(node, attribute) or ()
    return by_port[port] if port < len(by_port) else None


def set_port_mark(node: Node, attribute: str, port: int, content: object) -> bool:
    """True if that changes it."""
    by_port = [port_mark(node, attribute, index) for index in range(len(node.inputs))]
    by_port[port] = content
    return set_node_mark(node, attribute, by_port)


def shared(value: Value, attribute: str) -> Any:
    """The content of a value's group, or None if it is in none."""
    number = _number(value, attribute)
    return None if number is None else value.graph.header.marks[MARKUP][attribute][number]


def set_shared(value: Value, attribute: str, content: object) -> None:
    """Change the content of a value's group, if it is in one, for all members."""
    if (number := _number(value, attribute)) is not None:
        value.graph.header.marks[MARKUP][attribute][number] = content


def _number(value: Value, attribute: str) -> int | None:
    number: int | None = value.marks.get(MARKUP, {}).get(attribute)
    return number


class Groups:
    """The groups of one attribute while a pass edits them: a union-find, until `save`."""

    def __init__(self, model: Graph, attribute: str) -> None:
        self._model, self._attribute = model, attribute
        self._contents: list[Any] = list(model.header.marks.get(MARKUP, {}).get(attribute, ()))
        self._parents = list(range(len(self._contents)))
        self._members = {
            value: number
            for value in _values_in_order(model)
            if (number := _number(value, attribute)) is not None
        }

    def __contains__(self, value: Value) -> bool:
        return value in self._members

    def __getitem__(self, value: Value) -> Any:
        return self._contents[self._root(value)]

    def __setitem__(self, value: Value, content: object) -> None:
        """A value that is in no group starts one."""
        if value in self._members:
            self._contents[self._root(value)] = content
        else:
            self._members[value] = len(self._parents)
            self._parents.append(len(self._parents))
            self._contents.append(content)

    def reassign(self, values: Sequence[Value], content: object) -> None:
        """Unite these values and their groups as one group with this content."""
        self[values[0]] = content
        root = self._root(values[0])
        for value in values[1:]:
            if value in self._members:
                self._parents[self._root(value)] = root
            else:
                self._members[value] = root

    def save(self) -> bool:
        """Number the groups by their first members, so that equal graphs have equal digests.

        True if the markup has changed.
        """
        attribute, marks = self._attribute, self._model.header.marks
        numbers: dict[int, int] = {}
        changed = False
        for value in _values_in_order(self._model):
            if value in self._members:
                number = numbers.setdefault(self._root(value), len(numbers))
                changed |= number != _number(value, attribute)
                value.marks[MARKUP] = value.marks.get(MARKUP, {}) | {attribute: number}
        contents = [self._contents[root] for root in numbers]
        if contents == marks.get(MARKUP, {}).get(attribute, []):
            return changed
        marks[MARKUP] = marks.get(MARKUP, {}) | {attribute: contents}
        return True

    def _root(self, value: Value) -> int:
        parents, number = self._parents, self._members[value]
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number


def _values_in_order(model: Graph) -> Iterable[Value]:
    return (value for graph in model.graphs() for value in graph.values())
