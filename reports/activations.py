"""A model's peak activation memory, for `inspect` and the report."""

from graphmill.ir import Graph
from graphmill.ir.registers import find_peak
from graphmill.ir.sizing import Sizing
from graphmill.planning.results import Activations


def measure_activations(model: Graph) -> Activations:
    """From the types that the graph has, with each dynamic size at 1."""
    peak = find_peak(model, Sizing(model))
    return Activations(
        peak_bytes=peak.bytes, peak_node=peak.node, assumed=peak.assumed, unsized=len(peak.unsized)
    )


def reportable_activations(model: Graph) -> Activations | None:
    """The same for a build, which must not fail over a figure."""
    try:
        memory = measure_activations(model)
    except Exception:
        return None
    # No machine runs such a model, and the report's table could not hold the number.
    return None if memory.peak_bytes >> 63 else memory
