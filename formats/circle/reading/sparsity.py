"""Sparse constants to dense ones.

Each level of the encoding walks one axis, or the inside of a block of one, and extends every
position found so far: by all indices, or by those listed for that position.
"""

import math

import numpy as np

from graphmill.formats.circle.reading.tables import Corrupt, Table, place
from graphmill.ir.dtypes import Array, DType
from graphmill.ir.tensor import Payload, Tensor, byte_size

_DENSE, _CSR = 0, 1
_INDEX_CODES = {1: "i", 2: "H", 3: "B"}


def densify(sparsity: Table, dtype: DType, shape: tuple[int, ...], stored: Payload) -> Tensor:
    size = math.prod(shape)
    sparsity.source.allocate(size * dtype.numpy.itemsize)
    capacity = stored.size * 8 // dtype.bits
    levels = sparsity.tables(2)
    positions: Array = np.zeros(1, np.int64)
    for number, (extent, stride) in enumerate(_steps(sparsity, levels, shape)):
        with place(f"sparse level {number}"):
            positions = _extend(positions, levels[number], extent, stride)
    if byte_size(dtype, positions.shape) != stored.size:
        raise Corrupt(f"its sparse indices name {positions.size} values, but it has {capacity}")
    dense = np.zeros(size, dtype.numpy)
    dense[positions] = Tensor(dtype, positions.shape, stored).array()
    return Tensor.of(dense.reshape(shape))


def _steps(sparsity: Table, levels: list[Table], shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """For each level, how many indices it has and how far one moves in the dense data."""
    order, blocked, rank = sparsity.ints(0), sparsity.ints(1), len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise Corrupt(f"its sparse levels do not walk each axis of shape {list(shape)} once")
    if len(set(blocked)) != len(blocked) or not all(0 <= axis < rank for axis in blocked):
        raise Corrupt(f"its sparse blocks do not lie on different axes of shape {list(shape)}")
    steps = [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].number(1, "i")
        size, stride = steps[axis]
        if block < 1 or size % block:
            raise Corrupt(f"sparse blocks of {block} do not divide an axis of size {size}")
        steps[axis] = size // block, stride * block
        steps.append((block, stride))
    return [steps[axis] for axis in order]


def _extend(positions: Array, level: Table, extent: int, stride: int) -> Array:
    kind = level.number(0, "b")
    if kind == _DENSE:
        if (size := level.number(1, "i")) != extent:
            raise Corrupt(f"it has size {size}, but its axis has {extent}")
        level.source.allocate(positions.itemsize * max(positions.size, 1) * extent)
        return np.add.outer(positions, np.arange(extent) * stride).ravel()
    if kind != _CSR:
        raise Corrupt(f"it has the unknown format {kind}")
    segments, indices = _index_vector(level, 2), _index_vector(level, 4)
    counts = np.diff(segments)
    if (
        segments.size != positions.size + 1
        or (segments[0], segments[-1]) != (0, indices.size)
        or (counts < 0).any()
    ):
        raise Corrupt(f"its segments do not divide {indices.size} indices in {positions.size}")
    if ((indices < 0) | (indices >= extent)).any():
        raise Corrupt(f"an index lies outside an axis of size {extent}")
    return np.asarray(np.repeat(positions, counts) + indices * stride)


def _index_vector(level: Table, union_slot: int) -> Array:
    code, vector = _INDEX_CODES.get(level.number(union_slot, "B")), level.table(union_slot + 1)
    if code is None or vector is None:
        raise Corrupt("its segments or indices are missing")
    return vector.array(0, code).astype(np.int64)
