"""Rules on FakeQuantize, QuantizeLinear and DequantizeLinear."""

from graphmill.passes import GraphRewrite, register
from graphmill.passes.low_precision.matchers import arithmetic, pairs, weights


@register
class PrepareQuantization(GraphRewrite):
    """Fold what surrounds a FakeQuantize into it or into weights, and copy it across Concat."""

    def __init__(self) -> None:
        self.add_rules_in(arithmetic.__name__, weights.__name__, pairs.__name__)
