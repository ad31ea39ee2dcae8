"""Optional values that are known to be present or absent."""

from graphmill.ir import Value
from graphmill.passes import Decline, Match, op, p, rule


@rule(op["OptionalHasElement", "OptionalGetElement"](p.optional))
def eliminate_optional(m: Match, optional: Value | None) -> Value | Decline:
    """OptionalHasElement -> true or false; OptionalGetElement(Optional(x)) -> x"""
    if optional is None:
        content = None
    elif (maker := optional.produced_by("Optional")) and maker.graph is m.graph:
        content = maker.input(0)
    elif optional.type.dtype and optional.type.containers[:1] != ("optional",):
        content = optional  # From opset 18 both operators also take a plain value.
    else:
        return Decline("the presence is unknown")
    if m.root.op == "OptionalHasElement":
        return m.const(content is not None)
    return content or Decline("the element is absent")
