"""Reading any form of quantization as float operators, FakeQuantize and views."""

from graphmill.ir import Graph
from graphmill.passes import GraphRewrite, PassProperty, register
from graphmill.passes.low_precision.reading import integers, pairs, units


@register
class ReadQuantization(GraphRewrite):
    """Write integer operators as float ones between quantizers, and those as FakeQuantize."""

    properties = PassProperty.ESSENTIAL

    def __init__(self) -> None:
        # Each stage needs the QuantizeLinear nodes that the next one replaces.
        self._stages = [self.add_matcher(GraphRewrite) for _ in range(3)]
        operators, fused, lone = self._stages
        operators.add_rules_in(units.__name__, integers.__name__)
        fused.add_matcher(pairs.qdq_to_fq)
        lone.add_matcher(pairs.read_quantizer)
        lone.add_matcher(pairs.compose_quantizer)
        lone.add_matcher(pairs.collapse_equal_scales)

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        for stage in self._stages:
            stage.context = self.context
            changed |= stage.run_on_model(model)
        unused = not any(node.domain == units.CONTRIB for node in model.walk())
        if changed and unused and not model.header.functions:
            model.header.opsets.pop(units.CONTRIB, None)
        return changed
