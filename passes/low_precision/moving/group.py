"""The pass that decomposes and moves."""

from graphmill.passes import GraphRewrite, register

_EXACT = ("decomposition", "weighted", "layout", "monotone")


@register
class MoveDequantization(GraphRewrite):
    """Split each FakeQuantize, and move its dequantization down as far as it goes.

    With `float_moves` it also passes operators that have no integer form, which changes rounding.
    """

    float_moves: bool
    """Also pass operators that run in float."""

    def __init__(self, float_moves: bool = False) -> None:
        self.float_moves = float_moves
        modules = (*_EXACT, "in_float") if float_moves else _EXACT
        self.add_rules_in(*(f"{__package__}.{module}" for module in modules))
