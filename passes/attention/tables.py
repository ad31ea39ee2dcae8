"""The cosines and sines of a rotation, which are written out for both elements of each pair."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.passes import Decline, Match
from graphmill.passes.attention.scale import unscaled

_TAKE_ANY_WIDTH = ("Cast", "Cos", "Sin", "Mul", "Div", "Unsqueeze", "Squeeze")


def width_of(value: Value) -> int:
    """The size of the last axis, or 0 if it is not fixed."""
    size = (value.shape or (0,))[-1]
    return size if isinstance(size, int) else 0


def halved(m: Match, table: Value, width: int, interleaved: bool) -> Value:
    """The table with one number for each pair. Declines unless both are proved to get the same."""
    path = [table]
    while width_of(path[-1]) == width and not _is_doubled(path[-1], interleaved):
        if (source := _source_of_rows(path[-1])) is None:
            raise Decline("a table does not repeat its half")
        path.append(source)
    if width_of(path[-1]) != width:
        raise Decline("a table does not repeat its half")
    *steps, origin = (value.producer for value in path)
    if origin and origin.op == "Concat" and all(n and n.op in _TAKE_ANY_WIDTH for n in steps):
        half = origin.operands[0]
        for step, old in zip(filter(None, steps[::-1]), path[::-1], strict=False):
            operands = (half if operand is old else operand for operand in step.inputs)
            half = m.node(step.op, *operands, **step.attrs).output
        return half
    if interleaved:
        return m.op.Slice(table, starts=[0], ends=[width], axes=[-1], steps=[2])
    return m.op.Slice(table, starts=[0], ends=[width // 2], axes=[-1])


def _is_doubled(table: Value, interleaved: bool) -> bool:
    if isinstance(table, Const):
        rows = table.array()
        first, second = (rows[..., ::2], rows[..., 1::2]) if interleaved else np.split(rows, 2, -1)
        return np.array_equal(first, second)
    if not interleaved:
        return _joins_two_copies(table)
    if (gather := table.produced_by("Gather")) and _is_on_last_axis(gather):
        picks = gather.operands[1].ints() if gather.operands[1].rank == 1 else None
        return picks is not None and picks[::2] == picks[1::2]
    if (flat := table.produced_by("Reshape")) and width_of(pairs := flat.operands[0]) == 2:
        spread = pairs.produced_by("Expand", "Tile")
        return width_of(spread.operands[0]) == 1 if spread else _joins_two_copies(pairs)
    return False


def _joins_two_copies(value: Value) -> bool:
    node = value.produced_by("Concat")
    return bool(node and node.operands == node.operands[:1] * 2 and _is_on_last_axis(node))


def _is_on_last_axis(node: Node) -> bool:
    return node.attrs.int("axis") in (-1, (node.operands[0].rank or 0) - 1)


def _source_of_rows(table: Value) -> Value | None:
    """The operand whose rows become those of the table, element by element, if it is as wide."""
    if (scaled := unscaled(table)[0]) is not table:
        return scaled
    node = table.producer
    if node is None or not node.operands or not (rank := node.operands[0].rank):
        return None
    match node.op:
        case "Gather":
            keeps = not _is_on_last_axis(node)
        case "GatherND":
            keeps = 0 < width_of(node.operands[1]) < rank - node.attrs.int("batch_dims", 0)
        case "Slice":
            keeps = all(axis % rank < rank - 1 for axis in node.ints("axes") or [-1])
        case "Transpose":
            keeps = (node.ints("perm") or ())[-1:] == (rank - 1,)
        case other:
            keeps = other in ("Cast", "Cos", "Sin", "Expand", "Reshape", "Squeeze", "Unsqueeze")
    return node.operands[0] if keeps else None
