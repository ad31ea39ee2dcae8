"""Transposes and elementwise operators on weights that are too large to hold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import TypeAlias

import numpy as np

from graphmill.ir import Array, Node, Tensor, Value
from graphmill.ir.tensor import CHUNK_BYTES

Box: TypeAlias = tuple[range, ...]
"""A part of a tensor: the indices along each axis."""

ELEMENTWISE_OPS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Sum", "Mean", "Clip", "Where"}
    | {"Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"}
    | {"Sin", "Cos", "Tanh", "Sigmoid", "Softplus", "Relu", "Cast", "IsInf", "IsNaN"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or", "Xor"}
    | {"BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"}
)

_BLOCK_BYTES = 3 * CHUNK_BYTES
"""Each block of a Transpose's result takes a pass over its input, so blocks are few and large."""


def transposed(tensor: Tensor, perm: tuple[int, ...]) -> Iterator[Array]:
    """Consecutive pieces of the result."""
    width = tensor.dtype.numpy.itemsize
    for box in _boxes(tuple(tensor.shape[axis] for axis in perm), _BLOCK_BYTES // width):
        source = tuple(box[perm.index(axis)] for axis in range(len(perm)))
        block = _read(tensor, source).transpose(perm)
        # Encoding copies a piece, which for a whole block would double the memory.
        for part in _boxes(block.shape, CHUNK_BYTES // 8 // width):
            yield block[_slices(part)]
        del block


def operand_pieces(
    node: Node, inputs: Mapping[Value, Tensor], shape: tuple[int, ...]
) -> Iterator[dict[Value, Tensor]]:
    """The operands of an elementwise node for consecutive pieces of its result."""
    width = sum(value.dtype.numpy.itemsize for value in (*inputs, node.output))
    for box in _boxes(shape, CHUNK_BYTES // width):
        yield {
            value: Tensor.of(_read(t, _unbroadcast(box, t.shape))) for value, t in inputs.items()
        }


def _unbroadcast(box: Box, shape: tuple[int, ...]) -> Box:
    trailing = box[len(box) - len(shape) :]
    return tuple(range(1) if size == 1 else at for size, at in zip(shape, trailing, strict=True))


def _boxes(shape: tuple[int, ...], limit: int) -> Iterator[Box]:
    """Consecutive parts of at most `limit` elements, each contiguous in row-major order."""
    if math.prod(shape) <= limit:
        yield tuple(map(range, shape))
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield (
            *(range(index, index + 1) for index in outer),
            range(start, min(start + step, shape[axis])),
            *map(range, shape[axis + 1 :]),
        )


def _read(tensor: Tensor, box: Box) -> Array:
    """A copy of any part of a tensor, for which one chunk at a time is mapped."""
    dtype = tensor.dtype.numpy
    result = np.empty([len(indices) for indices in box], dtype)
    stop = 0
    for chunk in _boxes(tensor.shape, CHUNK_BYTES // dtype.itemsize):
        sizes = [len(indices) for indices in chunk]
        start, stop = stop, stop + math.prod(sizes) * dtype.itemsize
        common = tuple(
            range(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(chunk, box, strict=True)
        )
        if all(common):
            data = np.frombuffer(tensor.payload.view(start, stop), dtype).reshape(sizes)
            result[_slices(common, within=box)] = data[_slices(common, within=chunk)]
    return result


def _slices(box: Box, within: Box = ()) -> tuple[slice, ...]:
    origins = [indices.start for indices in within] or [0] * len(box)
    return tuple(slice(a.start - o, a.stop - o) for a, o in zip(box, origins, strict=True))
