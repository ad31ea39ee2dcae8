"""All of the markup, and its removal."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.editing import MARKUP
from graphmill.passes import Composite, ModelPass, Step, register
from graphmill.passes.low_precision.markup.restrictions import Restriction


@register
@dataclass(kw_only=True)
class MarkupOptimizations(Composite):
    """Mark which types, intervals and granularities a quantized graph allows. Only marks change."""

    restrictions: tuple[Restriction, ...] = ()
    """They replace the defaults of the same ports: `[{op: Conv, ports: [0], types: [int8]}]`."""
    exclude: tuple[str, ...] = ()
    """Nodes that read floats: globs on their names, or operator types."""
    requantize: bool = False
    """Align and copy the quantizers that the model came with, too. That changes its results."""

    def steps(self) -> Sequence[Step]:
        return [
            Step.of("markup-can-be-quantized", exclude=self.exclude),
            Step.of("markup-precisions", restrictions=self.restrictions),
            Step.of("markup-quantization-granularity", restrictions=self.restrictions),
            Step.of("markup-avg-pool-precision-preserved", requantize=self.requantize),
            Step.of("propagate-precisions"),
            Step.of("align-quantization-intervals", requantize=self.requantize),
            Step.of("align-quantization-parameters"),
        ]


@register
class DropMarkup(ModelPass):
    """Remove the marks of the low-precision pipeline."""

    def run_on_model(self, model: Graph) -> bool:
        marks = [model.header.marks, *(node.marks for node in model.walk())]
        marks += [value.marks for graph in model.graphs() for value in graph.values()]
        dropped = [owner.pop(MARKUP) for owner in marks if MARKUP in owner]
        return bool(dropped)
