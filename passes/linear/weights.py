"""Joining and transposing weights, a piece at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from graphmill.ir import Array, Const, Tensor
from graphmill.ir.tensor import CHUNK_BYTES
from graphmill.passes import Decline, Match


def is_unshared(w: Const) -> bool:
    return len(w.uses) == 1 and not w.is_output


def require_unshared(m: Match, w: Const) -> None:
    """The driver would refuse the copy of a large shared weight too, but only once it is made."""
    if not is_unshared(w) and not m.context.can_grow(m.graph, w.tensor.nbytes):
        raise Decline("the model would grow")


def join_rows(m: Match, weights: Sequence[Const]) -> Const:
    """Concatenate on the first axis."""
    first = weights[0]
    shape = (sum(w.shape[0] for w in weights), *first.shape[1:])
    pieces = (piece for w in weights for _, piece in w.tensor.rows())
    return m.const(m.context.collect(first.dtype, shape, pieces), like=first)


def join_columns(m: Match, weights: Sequence[Const]) -> Const:
    """Concatenate matrices on the second axis."""
    first = weights[0]
    shape = (first.shape[0], sum(w.shape[1] for w in weights))
    pieces = (
        np.concatenate([_read_rows(w.tensor, rows) for w in weights], axis=1)
        for rows in _ranges(shape[0], sum(w.tensor.nbytes for w in weights))
    )
    return m.const(m.context.collect(first.dtype, shape, pieces), like=first)


def transposed(m: Match, w: Const) -> Const:
    require_unshared(m, w)
    pieces = (
        np.concatenate([piece[:, columns].copy() for _, piece in w.tensor.rows()]).T
        for columns in _ranges(w.shape[1], w.tensor.nbytes)
    )
    return m.const(m.context.collect(w.dtype, w.shape[::-1], pieces), like=w)


def _ranges(count: int, nbytes: int) -> Iterator[slice]:
    step = max(1, count * CHUNK_BYTES // max(1, nbytes))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _read_rows(matrix: Tensor, rows: slice) -> Array:
    row_bytes = matrix.nbytes // matrix.shape[0]
    data = matrix.payload.view(rows.start * row_bytes, rows.stop * row_bytes)
    return np.frombuffer(data, matrix.dtype.numpy).reshape(-1, matrix.shape[1])
