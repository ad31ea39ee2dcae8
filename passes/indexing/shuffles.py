"""Runs of nodes that only move whole rows about, such as the rolls and windows of an image."""

from __future__ import annotations

from math import gcd, prod
from typing import NamedTuple

import numpy as np

from graphmill.ir import Array, Const, Dim, Expr, Node, Value
from graphmill.ir.dims import exact_quotient, static
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import axis_of, cuts_of, part_of
from graphmill.passes.layout.views import view

_REORDERING = ("Transpose", "Concat", "Gather")
_MOVING = (*VIEW_OPS, *_REORDERING, "Slice", "Split")
_MIN_ROW_BYTES = 128
"""Gather copies row by row, which on shorter ones is slower than the nodes that it replaces."""
_MAX_ROWS = 1 << 16
_MAX_NODES = 32


class Layout(NamedTuple):
    """A shape (count * samples, ...), in which only the number of samples may be dynamic."""

    samples: Dim
    sizes: tuple[int, ...]

    @staticmethod
    def of(value: Value) -> Layout | None:
        shape = value.shape or ()
        rest = static(shape[1:])
        if not rest or 0 in shape:
            return None
        count = gcd(*(n for _, n in shape[0].terms)) if isinstance(shape[0], Expr) else shape[0]
        return Layout(exact_quotient(shape[0], count) or 1, (count, *rest))


@rule(
    op[(*VIEW_OPS, *_REORDERING)](op[_MOVING](p.x, ...).any_output(), ...),
    late=True,
    proves_shape=True,
)
def shuffle_to_gather(m: Match) -> Value | Decline:
    """Views, Transposes, Slices and Concats that reorder the rows of one value -> Gather

    A row is a stretch of the last axis that stays together. All sizes but the first must be static.
    """
    source, nodes = _region(m.root)
    result = m.root.output
    if not any(node.op in _REORDERING for node in nodes):
        return Decline("no run of nodes that reorders long rows")
    values = [source, *(value for node in nodes for value in node.outputs)]
    layouts = {value: layout for value in values if (layout := Layout.of(value))}
    count = gcd(*(layout.sizes[0] for layout in layouts.values()))
    row = gcd(*(layout.sizes[-1] for layout in layouts.values()))
    grids = {
        value: (sizes[0] // count, *sizes[1:-1], sizes[-1] // row)
        for value, (_, sizes) in layouts.items()
    }
    rows = view(m, source, (layouts[source].samples * count, prod(grids[source]), row))
    direct = grids[result][0] == grids[result][-1] == 1
    if (rows is not source) + 1 + (not direct) >= len(nodes):
        return Decline("too few nodes would go")
    if max(map(prod, grids.values())) > _MAX_ROWS:
        return Decline("the table of rows would be large")
    tables = {source: np.arange(prod(grids[source]), dtype=np.int32).reshape(grids[source])}
    for node in nodes:
        for value in node.outputs:
            tables[value] = _moved(node, value, tables).reshape(grids[value])
    table = tables[result][0, ..., 0] if direct else tables[result].ravel()
    return view(m, m.op.Gather(rows, m.const(table), axis=1), result.shape)


def _region(root: Node) -> tuple[Value, list[Node]]:
    """The earliest value from which moving nodes alone lead to the root and nowhere else."""
    best: tuple[Value, list[Node]] = root.output, []
    if (layout := Layout.of(root.output)) is None:
        return best
    nodes: list[Node] = []
    inputs, row = {root.output: None}, layout.sizes[-1]
    pending = [root]
    while pending and len(nodes) < _MAX_NODES:
        node = pending.pop()
        layouts = [Layout.of(value) for value in (*_data(node), *node.outputs)]
        if any(other is None or other.samples != layout.samples for other in layouts):
            break
        row = gcd(row, *(other.sizes[-1] for other in layouts if other))
        if row * root.output.dtype.numpy.itemsize < _MIN_ROW_BYTES or not _moves_rows(node):
            break
        nodes.append(node)
        inputs = {value: None for value in [*inputs, *_data(node)] if value.producer is not node}
        if len(inputs) == 1:
            best = next(iter(inputs)), nodes[::-1]
        producers = [other for value in inputs if (other := value.produced_by(*_MOVING))]
        pending = [other for other in producers if _serves_only(other, nodes)]
    return best


def _data(node: Node) -> list[Value]:
    return node.operands if node.op == "Concat" else node.operands[:1]


def _serves_only(node: Node, users: list[Node]) -> bool:
    return node.graph is users[0].graph and all(
        not value.is_output and all(user in users for user, _ in value.uses)
        for value in node.outputs
    )


def _moves_rows(node: Node) -> bool:
    """Whether it leaves the samples in order and the rows whole."""
    shape = node.operands[0].shape or ()
    middle = range(1, len(shape) - 1)
    if node.op == "Transpose":
        perm = node.attrs.ints("perm", ())
        return bool(perm) and (perm[0], perm[-1]) == (0, len(shape) - 1)
    if node.op == "Slice":
        cuts = cuts_of(node) or {}
        return bool(cuts) and all(
            at in middle and cut.places(shape[at]) for at, cut in cuts.items()
        )
    if node.op == "Gather":
        indices, axis = node.operands[1], axis_of(node)
        if not isinstance(indices, Const) or axis not in middle or indices.size > _MAX_ROWS:
            return False
        return bool(((-shape[axis] <= indices.array()) & (indices.array() < shape[axis])).all())
    if node.op == "Split":
        return axis_of(node) in middle
    return node.op in VIEW_OPS or axis_of(node) > 0


def _moved(node: Node, value: Value, tables: dict[Value, Array]) -> Array:
    """The numbers of the source's rows, as the node would arrange them in this output."""
    table = tables[node.operands[0]]
    if node.op == "Transpose":
        return table.transpose(node.attrs.ints("perm"))
    if node.op == "Concat":
        return np.concatenate([tables[part] for part in node.operands], axis_of(node))
    if node.op == "Gather" and isinstance(indices := node.operands[1], Const):
        return table.take(indices.array(), axis_of(node))
    cuts = cuts_of(node) if node.op == "Slice" else None
    if node.op == "Split" and (part := part_of(value)):
        cuts = {part.axis: part.cut}
    for axis, cut in (cuts or {}).items():
        table = table.take(cut.places(table.shape[axis]) or (), axis)
    return table
