"""Which nodes a precision may touch, and what reports call them."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase

from graphmill.ir import Graph, Node, Value
from graphmill.passes import PassContext
from graphmill.passes.shapes.divides import SIZE_INPUTS

_FUSED_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
"""They answer to the names of the nodes that they were made of, which are the ones users know."""


def layer_name(node: Node) -> str:
    """A node's name, or else its first output's."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op)


def exact_pattern(name: str) -> str:
    """Selects this name alone, even if it looks like a glob or is that of an operator type."""
    return glob.escape(name) if name[0] == "!" else f"[{name[0]}]{glob.escape(name[1:])}"


def is_excluded(node: Node, exclude: Iterable[str]) -> bool:
    """Whether any of these is the node's operator type, its name, or a glob on its name."""
    name = layer_name(node)
    # Not by glob, or "*LayerNorm*" would select each product that a gain was folded into.
    exact = (node.op_type, node.op, name, *(node.sources if node.op in _FUSED_LAYERS else ()))
    return any(pattern in exact or fnmatchcase(name, pattern) for pattern in exclude)


def names_deciding_sizes(model: Graph) -> set[str]:
    """The nodes whose values reach a size or an index, as a speech model's durations do."""
    pending: list[Value | None] = []
    for node in model.walk():
        if node.op in SIZE_INPUTS:
            pending += node.inputs[SIZE_INPUTS[node.op]]
        elif node.op in ("NonZero", "NonMaxSuppression", "Compress"):
            pending += node.inputs
    found: set[Node] = set()
    while pending:
        producer = value.producer if (value := pending.pop()) is not None else None
        if producer and producer not in found and producer.op not in ("Shape", "Size"):
            found.add(producer)
            pending += producer.inputs
    return set(map(layer_name, found))


def note_unmatched(model: Graph, exclude: Iterable[str], context: PassContext) -> None:
    for pattern in exclude:
        if not any(is_excluded(node, [pattern]) for node in model.walk()):
            problem = (
                "is no name or operator type of the optimized model, so it keeps nothing float"
            )
            context.recorder.note(f'"{pattern}" {problem}')
