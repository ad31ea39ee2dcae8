"""Products with constant weights, and the way back to one from a later value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from graphmill.ir import Const, Node, Value
from graphmill.ir.dims import static
from graphmill.passes import Decline, Match
from graphmill.passes.framework.match import Floats
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.views import VIEW
from graphmill.passes.linear.weights import require_unshared

Labels = NDArray[np.int64]

_PRODUCTS = ("MatMul", "Gemm")
_MAX_STEPS = 8
_MAX_LABELS = 1 << 18
_OTHER_PART = -1


@dataclass(frozen=True)
class Projection:
    """A Gemm, a Conv, or a MatMul with or without an Add, with constant weights and bias."""

    product: Node
    w: Const
    bias: Const | None
    output: Value

    @staticmethod
    def ending_in(value: Value, ops: Sequence[str] = _PRODUCTS) -> Projection | None:
        product, bias = value.producer, None
        if product and product.op == "Add":
            term, bias = sorted(product.operands, key=lambda v: isinstance(v, Const))
            product = term.produced_by("MatMul") if term.only_user else None
        elif product and product.op in ("Gemm", "Conv"):
            bias = product.input(2)
        if not product or product.op not in ops:
            return None
        w = product.operands[1]
        if not (isinstance(w, Const) and w.rank > 1 and w.dtype.is_float and w.size):
            return None
        return Projection(product, w, bias, value) if isinstance(bias, Const | None) else None

    @property
    def x(self) -> Value:
        return self.product.operands[0]

    @property
    def is_transposed(self) -> bool:
        return self.product.op == "Conv" or bool(self.product.attrs.int("transB", 0))

    @property
    def axis(self) -> int:
        """That of the output's columns or channels, from the end."""
        return 1 - self.w.rank if self.product.op == "Conv" else -1

    @property
    def columns(self) -> int:
        return self.w.shape[0 if self.is_transposed else -1]

    def offset(self) -> Floats:
        """What is added to the product."""
        beta = self.product.attrs.float("beta", 1.0)
        return np.zeros(()) if self.bias is None else self.bias.f64() * beta

    def rebuild(self, m: Match, x: Value, w: Value, bias: Value | None) -> Value:
        """The same operators on other operands. The bias is added as it is, without `beta`."""
        if (op := self.product.op) != "MatMul":
            return m.node(op, x, w, bias, **{**self.product.attrs, "beta": None}).output
        return m.op.MatMul(x, w) if bias is None else m.op.MatMul(x, w) + bias

    def mapped(self, m: Match, scale: Floats, shift: Floats | None) -> Value:
        """output * scale + shift, with a number of each for each column."""
        w = self._scaled_weights(m, scale)
        if self.bias is None and shift is None:
            return self.rebuild(m, self.x, w, None)
        bias = self.offset() * scale + (0 if shift is None else shift)
        return self.rebuild(m, self.x, w, m.const(bias, like=self.bias or w.dtype))

    def _scaled_weights(self, m: Match, scale: Floats) -> Const:
        if (scale == 1).all():
            return self.w
        require_unshared(m, self.w)
        if self.is_transposed:
            by_row = scale.reshape(-1, *[1] * (self.w.rank - 1))
            return m.map_rows(self.w, lambda piece, rows: piece * by_row[rows])
        return m.map_rows(self.w, lambda piece, _: piece * scale)


@dataclass(frozen=True)
class Trail:
    """The way from a projection to a value, through nodes that a factor can pass."""

    projection: Projection
    values: tuple[Value, ...]
    """From the projection's output on. Each is read by the producer of the next alone."""
    labels: Labels
    """For each column, the element of the factor that it meets."""

    def mapped(self, m: Match, scale: Floats, shift: Floats | None = None) -> Value:
        """The last value * scale + shift, computed by other weights."""
        new = self.projection.mapped(
            m,
            np.append(scale, 1)[self.labels],
            None if shift is None else np.append(shift, 0)[self.labels],
        )
        for source, value in zip(self.values, self.values[1:], strict=False):
            node = value.producer
            assert node is not None
            inputs = [new if operand is source else operand for operand in node.inputs]
            copy = m.node_with_outputs(len(node.outputs), node.op, *inputs, **node.attrs)
            for old, output in zip(node.outputs, copy.outputs, strict=True):
                if old is value:
                    new = output
                else:
                    m.replace(old, output)
        return new


def trace(
    value: Value, shape: tuple[int, ...], ops: Sequence[str] = _PRODUCTS, *, through_products: bool
) -> Trail | None:
    """The projection whose columns can take a constant of this shape that is applied to `value`.

    A scalar factor passes a MatMul of two computed values too, but a summand does not.
    """
    if not 0 < prod(shape) <= _MAX_LABELS:
        return None
    pending: list[tuple[tuple[Value, ...], Labels]] = [
        ((value,), np.arange(prod(shape)).reshape(shape))
    ]
    while pending:
        values, labels = pending.pop()
        head, node = values[0], values[0].producer
        if node is None or head.only_user is None or len(values) > _MAX_STEPS:
            continue
        if projection := Projection.ending_in(head, ops):
            along = labels.shape[projection.axis] if labels.ndim >= -projection.axis else 1
            if labels.size == 1 or labels.size == along == projection.columns:
                columns = np.broadcast_to(labels.ravel(), [projection.columns])
                return Trail(projection, values, columns)
        elif node.op == "MatMul":
            if through_products and labels.size == 1 and len(set(node.operands)) == 2:
                pending += [((x, *values), labels.reshape(())) for x in node.operands[::-1]]
        elif (before := _labels_before(node, head, labels)) is not None:
            pending.append(((node.operands[0], *values), before))
    return None


def _labels_before(node: Node, output: Value, labels: Labels) -> Labels | None:
    """The labels as they broadcast against the input of a node that only moves elements."""
    if labels.size == 1 and node.op in ("Transpose", *VIEW.ops):
        return labels.reshape(())
    if output.rank is None or node.op not in ("Transpose", "Split", *VIEW.ops):
        return None
    labels = labels.reshape((1,) * (output.rank - labels.ndim) + labels.shape)
    if node.op == "Transpose":
        return labels.transpose(np.argsort(permutation(node, output.rank)))
    if node.op == "Split":
        return _before_split(node, output, labels)
    return _before_view(node.operands[0], output, labels)


def _before_split(split: Node, output: Value, labels: Labels) -> Labels | None:
    axis = split.attrs.int("axis", 0)
    sizes = static(part.shape[axis] if part.shape else None for part in split.outputs)
    if sizes is None or sum(sizes) * labels.size > _MAX_LABELS * labels.shape[axis]:
        return None
    parts = []
    for part, size in zip(split.outputs, sizes, strict=True):
        shape = list(labels.shape)
        shape[axis] = size
        parts.append(np.broadcast_to(labels if part is output else _OTHER_PART, shape))
    return np.concatenate(parts, axis)


def _before_view(x: Value, output: Value, labels: Labels) -> Labels | None:
    """In the order of the elements the labels repeat, with a period that x's last axes hold."""
    first = next(axis for axis, size in enumerate(labels.shape) if size != 1)
    period = static((output.shape or ())[first:])
    if not period or x.shape is None or 0 in period:
        return None
    for start in reversed(range(len(x.shape))):
        tail = static(x.shape[start:])
        if tail is None or not 0 < prod(tail) <= _MAX_LABELS:
            return None
        if prod(tail) % prod(period) == 0:
            spread = np.resize(np.broadcast_to(labels.reshape(labels.shape[first:]), period), tail)
            for axis in range(spread.ndim):
                if (spread == (uniform := spread.take([0], axis))).all():
                    spread = uniform
            return spread
    return None


def refuse_quantized(*operands: Value) -> None:
    """The runtime runs a product of dequantized values on integers, if it finds it as it is."""
    if any(value.produced_by("DequantizeLinear") for value in operands):
        raise Decline("the product is quantized")
