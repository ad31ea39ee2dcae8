"""Short vectors that are joined in one order and then shuffled into another."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from graphmill.ir import Array, Const, Node, Value
from graphmill.ir.dims import static
from graphmill.ir.schemas import VIEW_OPS
from graphmill.ir.types import MAX_ELEMENTS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import cuts_of
from graphmill.passes.layout.transposes import permutation

_MOVES = ("Transpose", "Slice", *VIEW_OPS)
_MAX_MOVES = 6


def _is_short_vector(value: Value) -> bool:
    return value.rank == 1 and 0 < (static(value.shape) or (0,))[0] <= MAX_ELEMENTS


@rule(op[_MOVES](op[_MOVES](p.x, ...), ...).where(_is_short_vector))
def reorder_concat(m: Match) -> Value | Decline:
    """Views, Slices and Transposes of a Concat of single elements -> a Concat in the final order

    TorchScript writes the widths of every dynamic Pad so.
    """
    moves: list[Node] = []
    source = m.root.output
    while len(moves) < _MAX_MOVES and (node := source.produced_by(*_MOVES)):
        moves.append(node)
        source = node.operands[0]
    concat = source.produced_by("Concat")
    if concat is None or not _is_short_vector(source):
        return Decline("not a Concat of single elements")
    elements = [element for part in concat.operands for element in _elements(part)]
    places = np.arange(len(elements))
    for node in reversed(moves):
        places = _moved(places, node)
    parts: list[Value] = []
    for _, group in groupby((elements[at] for at in places), lambda e: isinstance(e, Value)):
        run = list(group)
        values = [element for element in run if isinstance(element, Value)]
        parts += values or [m.const(np.array(run), like=source.dtype)]
    m.must_save(1)
    return m.op.Concat(*parts, axis=0)


def _elements(part: Value) -> list[Value | int]:
    if isinstance(part, Const) and (numbers := part.ints()) is not None:
        return [*numbers]
    if part.shape != (1,):
        raise Decline("not a Concat of single elements")
    return [part]


def _moved(places: Array, node: Node) -> Array:
    if node.op == "Transpose":
        return places.transpose(permutation(node))
    shape = static(node.output.shape)
    cuts = cuts_of(node) if node.op == "Slice" else {}
    if shape is None or cuts is None:
        raise Decline("the order depends on the run")
    for axis, cut in cuts.items():
        if (taken := cut.places(places.shape[axis])) is None:
            raise Decline("the order depends on the run")
        places = places.take(np.array(taken, np.int64), axis)
    return places.reshape(shape)
