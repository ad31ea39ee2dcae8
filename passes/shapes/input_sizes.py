"""Optimizing a model as if its inputs could have any size."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.inference.interface import IGNORE_INPUT_SIZES
from graphmill.passes import ModelPass, PassProperty, register


@register
@dataclass(kw_only=True)
class UseInputSizes(ModelPass):
    """Say whether the passes that follow may rely on the fixed sizes of the inputs."""

    properties = PassProperty.CHANGE_DYNAMIC_STATE

    on: bool = True
    """False leaves them only the ranks. The model's interface stays as it is."""

    def run_on_model(self, model: Graph) -> bool:
        marks = model.header.marks
        if self.on == (IGNORE_INPUT_SIZES not in marks):
            return False
        if self.on:
            del marks[IGNORE_INPUT_SIZES]
        else:
            marks[IGNORE_INPUT_SIZES] = True
        return True
