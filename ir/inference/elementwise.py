"""Operators that work on each element, with broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from graphmill.ir import dims
from graphmill.ir.dims import Dim, Shape
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.elements import Element, element_count, fitting, holding, spread
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import Impossible, infers
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type


def broadcast_shapes(*shapes: Shape | None) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if not result:
            result = shape
        elif shape and shape != result:
            extra = len(shape) - len(result)
            result = tuple(map(broadcast_sizes, (1,) * extra + result, (1,) * -extra + shape))
    return result


def broadcast_sizes(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        if a != b and a != 1 and b != 1:
            raise Impossible
        return b if a == 1 else a
    if a is OPEN or b is OPEN:
        known = a if b is OPEN else b
        return known if dims.is_nonzero(known - 1) else OPEN
    return dims.broadcast(a, b)


@infers("Identity")
def identity(node: Node, x: Type) -> Type:
    return x


@infers(
    "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Erf Exp Expm1 Log Log1p Sqrt",
    "Reciprocal Ceil Floor Round Sign Clip BitwiseNot Celu Elu Gelu HardSigmoid HardSwish Mish",
    "LeakyRelu Relu Selu Shrink Sigmoid Softplus Softsign Swish ThresholdedRelu",
)
def like_first(node: Node, x: Type, *_: Type) -> Type:
    return x if x.elements is None else Type(x.dtype, x.shape)


@infers("IsInf IsNaN RegexFullMatch")
def predicate(node: Node, x: Type) -> Type:
    return Type(DType.BOOL, x.shape)


@infers("Cast CastLike")
def cast(node: Node, x: Type, like: Type = UNKNOWN) -> Type:
    dtype = DType(node.attrs.int("to")) if node.op == "Cast" else like.dtype
    if dtype is x.dtype:
        return x
    if x.elements is None or element_count(dtype, x.shape) is None:
        return Type(dtype, x.shape)
    if dtype is DType.BOOL:
        flags = [None if element is None else _not(_equal(element, 0)) for element in x.elements]
        return holding(dtype, x.shape, flags)
    return holding(dtype, x.shape, [fitting(dtype, element) for element in x.elements])


@infers("Pow PRelu BitShift BitwiseAnd BitwiseOr BitwiseXor Mean StringConcat")
def broadcasting(node: Node, *inputs: Type) -> Type:
    return Type(inputs[0].dtype, broadcast_shapes(*[type.shape for type in inputs]))


def _compute(function: Callable[..., Element], dtype: DType, inputs: Sequence[Type]) -> Type:
    shape = broadcast_shapes(*[type.shape for type in inputs])
    if shape is None or all(type.elements is None for type in inputs):
        return Type(dtype, shape)
    if (count := element_count(dtype, shape)) is None:
        return Type(dtype, shape)
    columns = [spread(type, shape, count) for type in inputs]
    return holding(dtype, shape, [fitting(dtype, result) for result in map(function, *columns)])


def _strict(function: Callable[..., Element]) -> Callable[..., Element]:
    return lambda *operands: None if None in operands else function(*operands)


def _divide(a: Dim, b: Dim) -> Element:
    if isinstance(b, int):
        return dims.truncdiv(a, b) if b else None
    if dims.is_nonnegative(a) and dims.is_nonnegative(b):
        return dims.floordiv(a, b)
    return dims.exact_quotient(a, b)


def _truncated_remainder(a: Dim, b: Dim) -> Element:
    # The runtime computes this one in double precision.
    rounded = any(isinstance(number, int) and abs(number) >> 53 for number in (a, b))
    return None if rounded or (quotient := _divide(a, b)) is None else a - b * quotient


def _floored_remainder(a: Dim, b: Dim) -> Element:
    if isinstance(b, int) and b:
        return a - b * (dims.floordiv(a, b) if b > 0 else dims.floordiv(-a, -b))
    return _truncated_remainder(a, b) if dims.is_nonnegative(a) and dims.is_nonnegative(b) else None


def _equal(a: Dim, b: Dim) -> Element:
    return 1 if a == b else 0 if dims.is_nonzero(a - b) else None


def _less(a: Dim, b: Dim) -> Element:
    return 1 if dims.is_positive(b - a) else 0 if dims.is_nonnegative(a - b) else None


def _not(a: Element) -> Element:
    return None if a is None else 1 - a


def _and(a: Element, b: Element) -> Element:
    return 0 if 0 in (a, b) else None if None in (a, b) else 1


def _choose(condition: Element, a: Element, b: Element) -> Element:
    return a if condition == 1 or a == b else b if condition == 0 else None


_ARITHMETIC: dict[str, Callable[..., Element]] = {
    "Add": _strict(operator.add),
    "Sub": _strict(operator.sub),
    "Mul": _strict(operator.mul),
    "Div": _strict(_divide),
    "Neg": _strict(operator.neg),
    "Abs": _strict(lambda a: dims.maximum(a, -a)),
    "Min": _strict(lambda *operands: reduce(dims.minimum, operands)),
    "Max": _strict(lambda *operands: reduce(dims.maximum, operands)),
    "Sum": _strict(lambda *operands: sum(operands)),
}
_LOGIC: dict[str, Callable[..., Element]] = {
    "Equal": _strict(_equal),
    "Less": _strict(_less),
    "Greater": _strict(lambda a, b: _less(b, a)),
    "LessOrEqual": _strict(lambda a, b: _not(_less(b, a))),
    "GreaterOrEqual": _strict(lambda a, b: _not(_less(a, b))),
    "Not": _not,
    "And": _and,
    "Or": lambda a, b: _not(_and(_not(a), _not(b))),
    "Xor": _strict(lambda a, b: int(a != b)),
}


@infers(*_ARITHMETIC)
def arithmetic(node: Node, *inputs: Type) -> Type:
    return _compute(_ARITHMETIC[node.op], inputs[0].dtype or inputs[-1].dtype, inputs)


@infers("Mod")
def remainder(node: Node, a: Type, b: Type) -> Type:
    function = _truncated_remainder if node.attrs.int("fmod") else _floored_remainder
    return _compute(_strict(function), a.dtype or b.dtype, [a, b])


@infers(*_LOGIC)
def logic(node: Node, *inputs: Type) -> Type:
    return _compute(_LOGIC[node.op], DType.BOOL, inputs)


@infers("Where")
def where(node: Node, condition: Type, a: Type, b: Type) -> Type:
    return _compute(_choose, a.dtype or b.dtype, [condition, a, b])
