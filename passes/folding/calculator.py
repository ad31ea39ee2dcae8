"""Computing nodes on constants, each in the cheapest way that gives the runtime's result."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Tensor, Value
from graphmill.ir.dims import static
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes.folding.limits import MAX_HELD_BYTES, CannotFold, check_cost, size_of
from graphmill.passes.folding.pieces import ELEMENTWISE_OPS, operand_pieces, transposed
from graphmill.passes.framework.context import PassContext
from graphmill.runtime.errors import RunError
from graphmill.runtime.evaluate import evaluate
from graphmill.runtime.kernels import computes_in_float32

_VIEWS = frozenset({*VIEW_OPS, "Identity"})
_ALLOWANCE_BYTES = 256 << 20
_ALLOWANCE_PER_SOURCE_BYTE = 8
"""All results of one run together, so that a tiny file cannot fill the disk with interim ones."""


class Calculator:
    """Remembers results for one run of the pass, and computes equal nodes once."""

    def __init__(self, model: Graph, context: PassContext) -> None:
        self._context = context
        self._tensors: dict[Value, Tensor] = {}
        self._outcomes: dict[Hashable, list[Tensor] | str] = {}
        """The results for a node's key, or why it has none."""
        self._unrounded: dict[Tensor, Tensor] = {}
        """For a float16 result, the float32 one that the runtime would hand to the next node."""
        self._allowance = _ALLOWANCE_BYTES + _ALLOWANCE_PER_SOURCE_BYTE * model.header.source_bytes

    def check(self, node: Node) -> None:
        """Refuse a node that cannot be computed in bounded time and memory."""
        if not (_is_view(node) or _permutation(node) or _runs_in_pieces(node)):
            check_cost(node)

    def tensor(self, value: Value) -> Tensor:
        return value.tensor if isinstance(value, Const) else self._tensors[value]

    def compute(self, nodes: Sequence[Node]) -> None:
        """Make `tensor` answer for these nodes, which read only constants and earlier ones."""
        for node in nodes:
            inputs = {value: self.tensor(value) for value in node.reads()}
            if computes_in_float32(node) and not _runs_in_pieces(node):
                inputs = {v: self._unrounded.get(t) or _widened(t) for v, t in inputs.items()}
            outputs = [value for value in node.outputs if value.name]
            key = _key(node, inputs)
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = self._results(node, inputs, outputs)
                except CannotFold as reason:
                    self._outcomes[key] = str(reason)
            if isinstance(outcome := self._outcomes[key], str):
                raise CannotFold(outcome)
            self._tensors.update(zip(outputs, outcome, strict=True))

    def _results(
        self, node: Node, inputs: Mapping[Value, Tensor], outputs: list[Value]
    ) -> list[Tensor]:
        shape = static(node.output.shape) or ()
        if _is_view(node):
            return [replace(inputs[node.operands[0]].reshaped(shape), name="")]
        self._spend(sum(size_of(value) or 0 for value in outputs))
        if perm := _permutation(node):
            source = inputs[node.operands[0]]
            if source.nbytes <= MAX_HELD_BYTES // 8:
                return [self._context.spill(Tensor.of(source.array().transpose(perm)))]
            return [self._context.collect(source.dtype, shape, transposed(source, perm))]
        if _runs_in_pieces(node):
            parts = operand_pieces(node, inputs, shape)
            pieces = (_run(node, part)[node.output].array() for part in parts)
            return [self._context.collect(node.output.dtype, shape, pieces)]
        results = _run(node, inputs)
        return [self._stored(value, results[value]) for value in outputs]

    def _stored(self, value: Value, result: Tensor) -> Tensor:
        is_wide = (value.dtype, result.dtype) == (DType.FLOAT16, DType.FLOAT)
        tensor = _rounded(result) if is_wide else result
        if not _agrees(value, tensor):
            raise CannotFold("the runtime gives another type or shape")
        tensor = self._context.spill(tensor)
        if is_wide:
            self._unrounded[tensor] = self._context.spill(result)
        return tensor

    def _spend(self, size: int) -> None:
        if size > self._allowance:
            raise CannotFold("too large to compute")
        self._allowance -= size


def _key(node: Node, inputs: Mapping[Value, Tensor]) -> Hashable:
    operands = tuple(value and inputs[value].key() for value in node.inputs)
    outputs = tuple(value.name and value.dtype for value in node.outputs)
    return node.op, node.attrs.key(), operands, outputs


def _run(node: Node, inputs: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
    try:
        results = evaluate(node, inputs)
    except RunError:
        raise CannotFold("evaluation fails") from None
    # The runtime computes a chain of float16 nodes in float32, where this result may well fit.
    halves = [tensor for tensor in results.values() if tensor.dtype is DType.FLOAT16]
    if node.op != "Cast" and any(map(_has_infinity, halves)):
        given = [*inputs.values(), *(x for x in node.attrs.values() if isinstance(x, Tensor))]
        if not any(map(_has_infinity, given)):
            raise CannotFold("float16 overflows")
    return results


def _widened(tensor: Tensor) -> Tensor:
    return Tensor.of(tensor.array(), DType.FLOAT) if tensor.dtype is DType.FLOAT16 else tensor


def _rounded(wide: Tensor) -> Tensor:
    with np.errstate(over="ignore"):
        half = wide.array().astype(np.float16)
    if (np.isinf(half) != np.isinf(wide.array())).any():
        raise CannotFold("float16 overflows")
    return Tensor.of(half)


def _has_infinity(tensor: Tensor) -> bool:
    return tensor.dtype.is_float and bool(np.isinf(tensor.array()).any())


def _agrees(value: Value, tensor: Tensor) -> bool:
    shape = tensor.shape if value.shape is None else value.shape
    return (
        value.dtype in (tensor.dtype, DType.UNDEFINED)
        and len(shape) == len(tensor.shape)
        and all(a == b or not isinstance(a, int) for a, b in zip(shape, tensor.shape, strict=True))
    )


def _is_view(node: Node) -> bool:
    if node.op not in _VIEWS or not node.operands:
        return False
    before, after = (static(value.shape) for value in (node.operands[0], node.output))
    if before is None or after is None:
        return False
    return min(after, default=0) >= 0 and math.prod(before) == math.prod(after)


def _permutation(node: Node) -> tuple[int, ...]:
    """That of a Transpose that NumPy can do. Otherwise it is empty."""
    if node.op != "Transpose" or not _has_plain_elements(node):
        return ()
    axes = range(node.operands[0].rank or 0)
    perm = node.attrs.ints("perm", axes[::-1])
    return perm if sorted(perm) == list(axes) else ()


def _runs_in_pieces(node: Node) -> bool:
    # Before opset 7, an attribute says how operands broadcast.
    if node.op not in ELEMENTWISE_OPS or "axis" in node.attrs or not _has_plain_elements(node):
        return False
    return sum(size_of(value) or 0 for value in (*node.operands, node.output)) > MAX_HELD_BYTES // 2


def _has_plain_elements(node: Node) -> bool:
    return bool(node.operands) and all(
        size_of(value) is not None and value.dtype is not DType.STRING and value.dtype.bits >= 8
        for value in (*node.operands, node.output)
    )
