"""Products of matrices."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.sizes import reshape, sizes_of
from graphmill.formats.circle.weights import (
    real_bias,
    real_faults,
    weight_faults,
)
from graphmill.ir import DType, Value

_PLAIN, _SHUFFLED_INT8, _SHUFFLED_FLOAT = 0, 1, 127
_SHUFFLED_ROWS = 16


@builder("FULLY_CONNECTED")
class FullyConnected(Builder):
    """Gemm, or MatMul and Add."""

    arity = Arity(inputs=(2, 3), outputs=(1, 2))
    activation = True

    def validate(self, node: Operator) -> Iterator[str]:
        if node.options.int("weights_format") == _SHUFFLED_INT8:
            yield "the weights format SHUFFLED4x16INT8 is not supported; convert with plain weights"
            return
        yield from node.expect(outputs=1)  # Only that format has a second, its workspace.
        x, weights = node.operand(0), node.operand(1)
        if weights.rank != 2 or 0 in weights.shape:
            yield f"the weights have shape {list(weights.shape)}; they must be a matrix"
            return
        units, depth = weights.shape
        yield from weight_faults(node, x=0, bias=2, channels=units)
        yield from self._format_faults(node, units)
        known = [size for size in x.shape if size is not None]
        if depth is None or not x.shape:
            return
        if node.options.bool("keep_num_dims"):
            if x.shape[-1] not in (None, depth):
                yield f"keep_num_dims needs a last axis of {depth}, but it is {x.shape[-1]}"
        elif len(known) == x.rank and prod(known) % depth:
            yield f"an input of shape {known} does not divide into rows of {depth}"

    def _format_faults(self, node: Operator, units: int | None) -> Iterator[str]:
        layout = node.options.int("weights_format")
        if layout == _PLAIN:
            return
        if layout != _SHUFFLED_FLOAT or not node.file.is_circle:
            yield f"the weights format {layout} is unknown"
        elif node.operand(1).dtype is not DType.FLOAT or not units or units % _SHUFFLED_ROWS:
            yield "SHUFFLED16x1FLOAT32 needs float32 weights with a multiple of 16 rows"

    def build(self, g: Emitter, node: Operator) -> Value:
        x, weights = g.input(node, 0), g.input(node, 1)
        bias = real_bias(g, node, x=0, bias=2)
        units, depth = sizes_of(g, weights, node.operand(1))
        if node.options.int("weights_format") == _SHUFFLED_FLOAT:
            tiles = reshape(g, weights, -1, depth, _SHUFFLED_ROWS)
            weights = reshape(g, g.op.Transpose(tiles, perm=[0, 2, 1]), units, depth)

        sizes = sizes_of(g, x, node.operand(0))
        if node.options.bool("keep_num_dims"):
            if len(sizes) != 2:
                y = g.op.MatMul(x, g.op.Transpose(weights, perm=[1, 0]))
                return y if bias is None else g.op.Add(y, bias)
        elif len(sizes) != 2 or sizes[1] != depth:
            x = reshape(g, x, -1, depth)
        return g.op.Gemm(x, weights, bias, transB=1)


_ADJOINTS = ("adjoint_lhs", "adjoint_rhs")


@builder("BATCH_MATMUL")
class BatchMatMul(Builder):
    """MatMul"""

    arity = Arity(inputs=2)

    def validate(self, node: Operator) -> Iterator[str]:
        a, b = (list(node.operand(position).shape) for position in (0, 1))
        if min(len(a), len(b)) < 2:
            yield f"the inputs have ranks {len(a)} and {len(b)}; both must be at least 2"
            return
        if not self._is_integer_product(node):
            yield from real_faults(node, 0, 1)
        columns = a[-2 if node.options.bool("adjoint_lhs") else -1]
        rows = b[-1 if node.options.bool("adjoint_rhs") else -2]
        if None not in (columns, rows) and columns != rows:
            yield f"a matrix of {columns} columns cannot multiply one of {rows} rows"
        batches = zip(reversed(a[:-2]), reversed(b[:-2]), strict=False)
        if any(len({*pair} - {None, 1}) > 1 for pair in batches):
            yield f"the batch axes of {a} and {b} do not broadcast"

    def build(self, g: Emitter, node: Operator) -> Value:
        is_integer = self._is_integer_product(node)
        factors = []
        for position, flag in enumerate(_ADJOINTS):
            factor = g.stored(node, position) if is_integer else g.input(node, position)
            if node.options.bool(flag):
                *batch, rows, columns = range(node.operand(position).rank)
                factor = g.op.Transpose(factor, perm=[*batch, columns, rows])
            factors.append(factor)
        return g.op.MatMulInteger(*factors) if is_integer else g.op.MatMul(*factors)

    def _is_integer_product(self, node: Operator) -> bool:
        """Plain int8 factors, whose sums are int32."""
        operands = (node.operand(0), node.operand(1), node.outputs[0])
        types = [operand.dtype for operand in operands if operand.quantization is None]
        return types == [DType.INT8, DType.INT8, DType.INT32]
