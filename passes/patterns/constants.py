"""When a constant counts as a number."""

from __future__ import annotations

from graphmill.ir import Const, Value

_RELATIVE_ERROR = 1e-5


def is_number(constant: Const, number: float) -> bool:
    """Whether all elements are the number: 0, 1, -1 and integers exactly, others as rounded."""
    fill = constant.fill()
    if fill is None:
        return False
    if number in (0, 1, -1) or not constant.dtype.is_float:
        return fill == number
    limit = max(_RELATIVE_ERROR, constant.dtype.epsilon) * abs(number)
    return fill == number or abs(fill - number) <= limit < float("inf")


def may_broadcast(value: Value, partner: Value) -> bool:
    """False only if combining the two provably gives the partner's shape. A symbol may be 1."""
    shape, other = value.shape, partner.shape
    if shape == ():
        return False
    if shape is None or other is None or len(shape) > len(other):
        return True
    pairs = zip(reversed(shape), reversed(other), strict=False)
    # Against a fixed size other than 1, a run succeeds only if that size wins.
    return any(
        dim not in (1, size) and (size == 1 or not isinstance(size, int)) for dim, size in pairs
    )
