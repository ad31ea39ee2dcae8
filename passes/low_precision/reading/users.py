"""The users of integers that a float value can serve as well."""

from graphmill.ir import Node, Value
from graphmill.passes import Decline, Match
from graphmill.passes.low_precision.toolkit.dequantization import Dequantization, linear_parameters


def hand_over_users(m: Match, integers: Value, view: Dequantization, floats: Value) -> None:
    """Let `floats` stand for each DequantizeLinear like the view, and let Shape and Size read it.

    With any other user the integers would stay, and their producer would run twice.
    """
    if integers.is_output or not all(_is_served(user, view) for user in integers.users):
        raise Decline("the integers have another use")
    for user in integers.users:
        if user.op != "DequantizeLinear":
            m.replace(user.output, m.node(user.op, floats, **user.attrs).output)
        elif user is not m.root:
            m.replace(user.output, floats)


def _is_served(user: Node, view: Dequantization) -> bool:
    if user.graph is not view.output.graph:
        return False
    if user.op != "DequantizeLinear":
        return user.op in ("Shape", "Size")
    other = linear_parameters(user)
    same_type = user.output.dtype is view.output.dtype
    return other is not None and same_type and other.has_parameters_of(view)
