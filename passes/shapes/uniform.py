"""Finding the values whose elements are all the same, whatever their size."""

from __future__ import annotations

from graphmill.ir import Const, DType, Node, Tensor, Type, Value
from graphmill.ir.dims import static
from graphmill.ir.inference.registry import RULES
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import Decline
from graphmill.passes.folding.pieces import ELEMENTWISE_OPS
from graphmill.passes.indexing.affine import IndexReader

VIEWS = (*VIEW_OPS, "Transpose", "Slice")
_COPIERS = frozenset({*VIEWS, "Split", "Tile", "Expand", "Gather", "GatherND", "GatherElements"})
_EXACT = (DType.INT64, DType.INT32, DType.BOOL)
_RISING_TESTS = {"GreaterOrEqual": (0, 1), "Greater": (1, 1), "Less": (0, 0), "LessOrEqual": (1, 0)}
"""For each comparison: the least difference from which on its answer is fixed, and that answer."""
_MAX_STEPS = 16
_MAX_NUMBER = 1 << 24
"""An index that starts and steps below this cannot overflow."""


def fill_of(value: Value) -> Tensor | None:
    """The scalar that a computed value is full of."""
    return None if value.producer is None or isinstance(value, Const) else _Search().fill(value)


class _Search:
    def __init__(self) -> None:
        self._steps = 0

    def fill(self, value: Value) -> Tensor | None:
        self._steps += 1
        if isinstance(value, Const):
            return value.tensor.reshaped(()) if value.size == 1 else None
        if (node := value.producer) is None or "no_fold" in node.marks or self._steps > _MAX_STEPS:
            return None
        if node.op == "ConstantOfShape":
            given = "value" in node.attrs
            return node.attrs.tensor("value").reshaped(()) if given else Tensor.of(0, value.dtype)
        if node.op in _COPIERS:
            return self.fill(node.operands[0])
        if value.dtype not in _EXACT or value.elements is not None:
            return None
        number = self._number(node)
        return None if number is None else Tensor.of(number, value.dtype)

    def _number(self, node: Node) -> int | None:
        if node.op == "CumSum":
            fill = self.fill(node.operands[0])
            return None if fill is None or fill.array().item() else 0
        if node.op not in ELEMENTWISE_OPS or any(v.dtype not in _EXACT for v in node.operands):
            return None
        scalars = []
        for operand in node.operands:
            if (fill := self.fill(operand)) is None:
                return _of_ranges(node)
            scalars.append(Type(fill.dtype, (), (int(fill.array().item()),)))
        result = RULES[node.op](node, *scalars) if node.op in RULES else None
        numbers = static(result.elements) if isinstance(result, Type) else None
        return numbers[0] if numbers else None


def _of_ranges(node: Node) -> int | None:
    """The difference of Ranges that rise alike, or a comparison that all of a Range passes."""
    shape = node.output.shape
    if node.op not in ("Sub", *_RISING_TESTS) or node.operands[0].dtype is not DType.INT64:
        return None
    if shape is None:
        return None
    try:
        a, b = (IndexReader().read(operand).broadcast(shape) for operand in node.operands)
    except Decline:
        return None
    numbers = static([a.offset, b.offset, *a.strides, *b.strides])
    if numbers is None or max(map(abs, numbers)) >= _MAX_NUMBER:
        return None
    first = numbers[0] - numbers[1]
    steps = static(s - t for s, t in zip(a.strides, b.strides, strict=True)) or (0,)
    if node.op == "Sub":
        return None if any(steps) else first
    least, answer = _RISING_TESTS[node.op]
    return answer if first >= least and min(steps) >= 0 else None
