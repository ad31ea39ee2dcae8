"""The passes that convert a model to an opset."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.passes import ModelPass, PassProperty, register
from graphmill.passes.opsets.converting import ModelConverter


@register
@dataclass(kw_only=True)
class RaiseOpset(ModelPass):
    """Convert the model up to an opset, unless it is there or higher already."""

    properties = PassProperty.ESSENTIAL

    opset: int
    """The version of the standard domain to reach."""

    def run_on_model(self, model: Graph) -> bool:
        if not 0 < model.header.opset < self.opset:
            return False
        ModelConverter(self, self.opset).convert(model)
        return True


@register
@dataclass(kw_only=True)
class LowerOpset(ModelPass):
    """Convert the model down to an opset, unless it is there or lower already.

    Newer operators are decomposed. If some have no older form, the refusal lists them all.
    """

    properties = PassProperty.ESSENTIAL

    opset: int
    """The version of the standard domain to reach."""

    def run_on_model(self, model: Graph) -> bool:
        return _lower(self, model, self.opset)


@register
class ConvertOpSet3ToOpSet2(ModelPass, name="lower-to-opset17"):
    """Convert the model down to opset 17, as `lower-opset` does."""

    properties = PassProperty.ESSENTIAL

    def run_on_model(self, model: Graph) -> bool:
        return _lower(self, model, 17)


@register
class ConvertOpSet2ToOpSet1(ModelPass, name="lower-to-opset13"):
    """Convert the model down to opset 13, as `lower-opset` does."""

    properties = PassProperty.ESSENTIAL

    def run_on_model(self, model: Graph) -> bool:
        return _lower(self, model, 13)


def _lower(owner: ModelPass, model: Graph, opset: int) -> bool:
    if model.header.opset <= opset:
        return False
    ModelConverter(owner, opset).convert(model)
    return True
