"""Circle's binary-coded quantization, which holds each row of a matrix as a sum of sign vectors.

`clusters` has rows (bits, rows): the next `rows` rows of the matrix have `bits` planes each.
A plane is one of `scales` and one row of `binary`. ONE's kernels are not public, so the order of
planes and bits is an assumption, which the user has to accept.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.demands import of_type, real, shaped
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import Registry, builder
from graphmill.ir import DType, Value
from graphmill.ir.dtypes import Array

ASSUMPTION = (
    "a row's planes are adjacent, column k is bit k % 32 of word k // 32 (0 the lowest),"
    " and a set bit is +1"
)


def assuming_bcq_layout(parent: Registry) -> Registry:
    """A child registry that imports both BCQ operators under `ASSUMPTION`."""
    registry = Registry(parent)
    registry.add("BCQ_FULLY_CONNECTED", BcqFullyConnected(assume_layout=True))
    registry.add("BCQ_GATHER", BcqGather(assume_layout=True))
    return registry


class _BinaryCoded(Builder):
    coded: ClassVar[tuple[int, int, int]]
    """The positions of scales, binary and clusters."""
    width: ClassVar[str]
    """The option that gives the matrix's columns."""

    def __init__(self, *, assume_layout: bool = False) -> None:
        self.assume_layout = assume_layout

    def _matrix_faults(self, node: Operator) -> Iterator[str]:
        if not self.assume_layout:
            yield (
                "the layout of its weights is not public, so it is imported only if you accept"
                f" the BCQ assumption with --assume-bcq: {ASSUMPTION}"
            )
            return
        scales, binary, clusters = self.coded
        yield from of_type(node, {scales: "the scales"}, DType.FLOAT)
        yield from of_type(node, {binary: "the bits", clusters: "the clusters"}, DType.INT32)
        table, width = _stored(node, clusters), node.options.int(self.width)
        if width < 1:
            yield f"{self.width} is {width}; it must be at least 1"
        elif table.shape[1:] != (2,) or not table.size or not (table > 0).all():
            yield f"input {clusters} (the clusters) must be pairs of positive numbers"
        else:
            planes = sum(bits * rows for bits, rows in table.tolist())
            yield from shaped(node, {scales: "the scales"}, [planes])
            yield from shaped(node, {binary: "the bits"}, [planes, -(-width // 32)])

    def _matrix(self, g: Emitter, node: Operator) -> Value:
        g.warn(f"{node.name} is decoded on the assumption that {ASSUMPTION}")
        scales, binary, clusters = (_stored(node, index) for index in self.coded)
        width = node.options.int(self.width)
        octets = np.ascontiguousarray(binary, "<i4").view(np.uint8)
        matrix = np.zeros((int(clusters[:, 1].sum()), width), np.float32)
        row = plane = 0
        for bits, rows in clusters.tolist():
            for bit in range(bits):
                planes = slice(plane + bit, plane + bits * rows, bits)
                is_set = np.unpackbits(octets[planes], axis=1, count=width, bitorder="little")
                scale = scales[planes, None]
                matrix[row : row + rows] += np.where(is_set, scale, -scale)
            row, plane = row + rows, plane + bits * rows
        return g.const(matrix)


@builder("BCQ_FULLY_CONNECTED")
class BcqFullyConnected(_BinaryCoded):
    """matrix @ x + bias[:, None]: the batch is the last axis."""

    activation = True
    coded = (1, 2, 4)
    width = "weights_hidden_size"
    arity = Arity(inputs=5, rank=2, constant=coded, optional=(3,))

    def validate(self, node: Operator) -> Iterator[str]:
        if faults := list(self._matrix_faults(node)):
            yield from faults
            return
        yield from real(node, {0: "x", 3: "the bias"})
        yield from shaped(node, {0: "x"}, [node.options.int(self.width), None])
        yield from shaped(node, {3: "the bias"}, [int(_stored(node, 4)[:, 1].sum())])

    def build(self, g: Emitter, node: Operator) -> Value:
        y = g.op.MatMul(self._matrix(g, node), g.input(node, 0))
        return g.op.Add(y, g.op.Unsqueeze(g.input(node, 3), [1])) if node.input(3) else y


@builder("BCQ_GATHER")
class BcqGather(_BinaryCoded):
    coded = (0, 1, 3)
    width = "input_hidden_size"
    arity = Arity(inputs=4, constant=coded)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from self._matrix_faults(node)
        yield from of_type(node, {2: "the indices"}, DType.INT32, DType.INT64)
        if (axis := node.options.int("axis")) not in (0, 1):
            yield f"axis is {axis}; it must be 0 or 1"

    def build(self, g: Emitter, node: Operator) -> Value:
        return g.op.Gather(self._matrix(g, node), g.index(node, 2), axis=node.options.int("axis"))


def _stored(node: Operator, index: int) -> Array:
    values = node.constant(index)
    assert values is not None
    return values
