"""What a file quantizes, as far as recipes and verification ask."""

from graphmill.formats.circle.reading import File, Operand, Subgraph

_STEPS_OF_16_BITS = 256
"""LiteRT's 16-bit kernels are far from exact in the last bit, so errors count in 8-bit steps."""


def is_quantized(file: File) -> bool:
    return any(each.quantization for subgraph in file.subgraphs for each in subgraph.tensors)


def step_of(subgraph: Subgraph, output: Operand) -> float | None:
    """One step of an output that is quantized or was so last, in the output's own units."""
    stored, scale = output, 1.0
    if (node := subgraph.producer(output)) and node.name == "DEQUANTIZE":
        stored = node.operand(0)
        scale = float(stored.quantization.scale.max()) if stored.quantization else scale
    if stored.quantization is None:
        return None
    return scale * (_STEPS_OF_16_BITS if stored.dtype.bits == 16 else 1)
