"""The pipeline for graphs that have quantizers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphmill.passes import Composite, PassProperty, Step, register
from graphmill.passes.low_precision.markup.restrictions import Restriction


@register
@dataclass(kw_only=True)
class LowPrecision(Composite):
    """Keep as much of a quantized graph on integers as possible, and write it as standard ONNX."""

    properties = PassProperty.ESSENTIAL

    form: Literal["qdq", "qoperator", "integer"] = "qdq"
    """Float operators between Q and DQ, QLinear operators, or ConvInteger and MatMulInteger."""
    restrictions: tuple[Restriction, ...] = ()
    """They replace the defaults of the same ports: `[{op: Conv, ports: [0], types: [int8]}]`."""
    exclude: tuple[str, ...] = ()
    """Nodes that stay in float: globs on their names, or operator types."""
    float_moves: bool | None = None
    """Also move scales behind operators that run in float. By default only for `integer`."""
    requantize: bool = False
    """Align and copy the quantizers that the model came with, too. That changes its results."""
    symmetric: bool = False
    """Write int8 with zero points of 0, as TensorRT requires. All intervals must be symmetric."""

    def steps(self) -> Sequence[Step]:
        float_moves = self.form == "integer" if self.float_moves is None else self.float_moves
        return [
            Step.of("read-quantization"),
            Step.of("prepare-quantization"),
            Step.of(
                "markup-optimizations",
                restrictions=self.restrictions,
                exclude=self.exclude,
                requantize=self.requantize,
            ),
            Step.of("move-dequantization", float_moves=float_moves),
            Step.of("clean-up-quantization"),
            Step.of("lower-quantization", form=self.form, symmetric=self.symmetric),
            Step.of("drop-markup"),
            Step.of("tidy-quantization"),
        ]
