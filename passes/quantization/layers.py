"""A Conv, Gemm or MatMul with constant weights, seen as `rows @ matrix + bias`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, Const, Dim, DType, Graph, Node, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import Expr

PRODUCTS = ("Conv", "Gemm", "MatMul")
_LARGEST_HEAD = 4 << 20
"""With more weights than this, reading them takes long enough for integers to pay."""


@dataclass(frozen=True)
class Layer:
    node: Node
    input: Value
    weight: Const
    """The stored constant, which the node may read through a Transpose."""
    output_axis: int
    """The axis of `weight` that holds the output channels."""
    bias: Value | None
    last: Node
    """The node itself, or the Add that gives a MatMul its bias."""

    @staticmethod
    def of(node: Node) -> Layer | None:
        """None unless the node is such a product in float32."""
        if node.op not in PRODUCTS:
            return None
        x, w = node.operands[:2]
        transposed = node.op == "Conv" or (node.op == "Gemm" and bool(node.attrs.int("transB")))
        turn = w.produced_by("Transpose")
        if turn and node.op != "Conv" and tuple(turn.attrs.ints("perm", [1, 0])) == (1, 0):
            w, transposed = turn.operands[0], not transposed
        if not isinstance(w, Const) or w.dtype is not DType.FLOAT or not w.size:
            return None
        if isinstance(x, Const) or (node.op != "Conv" and w.rank != 2):
            return None
        axis = 0 if transposed else 1
        bias, last = node.input(2), node
        if node.op == "MatMul" and (add := node.output.only_user) and add.op == "Add":
            other = add.operands[add.operands[0] is node.output]
            if isinstance(other, Const) and other.shape == (w.shape[axis],):
                bias, last = other, add
        return Layer(node, x, w, axis, bias, last)

    @property
    def output(self) -> Value:
        """With the bias."""
        return self.last.output

    @property
    def is_conv(self) -> bool:
        return self.node.op == "Conv"

    @property
    def groups(self) -> int:
        return self.node.attrs.int("group") if self.is_conv else 1

    @property
    def shape(self) -> tuple[int, int]:
        """The matrix's: K terms in each sum, and N output channels."""
        outputs = self.weight.shape[self.output_axis]
        return self.weight.size // outputs, outputs

    @property
    def input_axis(self) -> int:
        """The axis of the input that holds its channels."""
        if self.node.op == "Gemm":
            return 0 if self.node.attrs.int("transA") else 1
        return 1 if self.is_conv else -1

    def matrix(self) -> Array:
        """The weights as [K, N], times Gemm's alpha.

        The rows are in the order in which integer kernels pair them: for a Conv by kernel
        position, and then by the input channel within the group.
        """
        w = self.weight.array()
        if self.is_conv:
            w = np.moveaxis(w, 1, -1).reshape(len(w), -1)
        alpha = self.node.attrs.float("alpha") if self.node.op == "Gemm" else 1.0
        matrix = np.ascontiguousarray(w.T if self.output_axis == 0 else w)
        return matrix if alpha == 1 else matrix * np.float32(alpha)

    def operand(self, matrix: Array) -> Array:
        """A matrix as `rebuild` takes it: a Conv's in that operator's layout, others as it is."""
        if not self.is_conv:
            return matrix
        outputs, inputs, *window = self.weight.shape
        return np.ascontiguousarray(np.moveaxis(matrix.T.reshape(outputs, *window, inputs), -1, 1))

    @property
    def operand_axis(self) -> int:
        """The axis of the output channels in what `operand` returns."""
        return 0 if self.is_conv else 1

    def by_row(self, numbers: Array) -> Array:
        """Numbers for each channel of the input, shaped to broadcast against the matrix."""
        if not self.is_conv:
            return numbers[:, None]
        rows = np.tile(numbers.reshape(self.groups, -1), math.prod(self.weight.shape[2:])).T
        return rows if self.groups == 1 else rows.repeat(self.shape[1] // self.groups, axis=1)

    def rebuild(self, m: Builder, x: Value, w: Value, shift: Array | None = None) -> Value:
        """Stage what replaces `output`, from weights like `operand` and a shift of the bias."""
        bias = self.shifted_bias(m, shift)
        if self.is_conv:
            return m.op.Conv(x, w, bias, **self.node.attrs)
        if self.node.op == "Gemm":
            return m.op.Gemm(x, w, bias, transA=self.node.attrs.int("transA") or None)
        product = m.op.MatMul(x, w)
        return product if bias is None else m.op.Add(product, bias)

    def shifted_bias(self, m: Builder, shift: Array | None = None) -> Value | None:
        """Stage the bias, times Gemm's beta, plus a number for each output channel."""
        bias = self.bias
        beta = self.node.attrs.float("beta") if self.node.op == "Gemm" else 1.0
        if bias is None:
            return None if shift is None else m.const(shift, like=DType.FLOAT)
        if shift is None and beta == 1:
            return bias
        if isinstance(bias, Const):
            return m.const(bias.f64() * beta + (0 if shift is None else shift), like=bias)
        bias = bias if beta == 1 else m.op.Mul(bias, beta)
        return bias if shift is None else m.op.Add(bias, m.const(shift, like=DType.FLOAT))


def find_layers(model: Graph) -> list[Layer]:
    """In the order of the nodes, those in bodies too."""
    return [layer for node in model.walk() if (layer := Layer.of(node))]


def find_heads(model: Graph, layers: Sequence[Layer]) -> set[Node]:
    """The small products at the end of a model that see one row for each sample.

    They take next to no time, and nothing averages their errors out, so they run in float.
    A model that has no other products has no head.
    """
    batches = {1, *(value.shape[0] for value in model.inputs if value.shape)}
    names = {name for size in batches if isinstance(size, Expr) for name in size.variables}

    def is_batch(size: Dim) -> bool:
        # Inputs whose batches have different names leave an expression of them all.
        return size.variables <= names if isinstance(size, Expr) else size in batches

    def is_light(layer: Layer) -> bool:
        shape = layer.input.shape
        if shape is None or layer.node.graph is not model or layer.weight.size > _LARGEST_HEAD:
            return False
        axis = layer.input_axis % len(shape)
        rows = [size for index, size in enumerate(shape) if index != axis]
        return all(size == 1 for size in rows[1:]) and all(map(is_batch, rows[:1]))

    light = {layer.node for layer in layers if is_light(layer)}
    heavy = {layer.node for layer in layers} - light
    if not heavy:
        return set()
    feeds_heavy: set[Value] = set()
    for node in reversed(list(model.nodes())):
        if not heavy.isdisjoint(node.walk()) or not feeds_heavy.isdisjoint(node.outputs):
            feeds_heavy.update(node.reads())
    return {node for node in light if node.output not in feeds_heavy}
