"""The steps in which the error of a quantized output is counted."""

from graphmill.formats.circle.reading import Operand, Subgraph

_STEPS_OF_16_BITS = 256
"""LiteRT's 16-bit kernels are far from exact in the last bit, so errors count in 8-bit steps."""


def step_of(subgraph: Subgraph, output: Operand) -> float | None:
    """One step of an output that is quantized or was so last, in the output's own units."""
    stored, scale = output, 1.0
    if (node := subgraph.producer(output)) and node.name == "DEQUANTIZE":
        stored = node.operand(0)
        scale = float(stored.quantization.scale.max()) if stored.quantization else scale
    if stored.quantization is None:
        return None
    return scale * (_STEPS_OF_16_BITS if stored.dtype.bits == 16 else 1)
