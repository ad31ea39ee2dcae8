"""The edits that put integer weights in the place of float ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphmill.ir import Array, Node, Value, editing
from graphmill.ir.builder import Builder
from graphmill.passes import ModelPass
from graphmill.passes.quantization.fitting import Inputs, Rounded, round_matrix
from graphmill.passes.quantization.layers import Layer
from graphmill.passes.quantization.rounding import Grid
from graphmill.passes.quantization.selection import layer_name
from graphmill.passes.quantization.storage import Stored, round_rows, stored_layer
from graphmill.passes.quantization.weights import Weight
from graphmill.runtime.statistics import Statistics

_HEIRS = ("Conv", "Gemm", "MatMul", "MatMulInteger", "Gather")
"""The first new node of one of these operators takes over the name of a layer or a lookup."""


def store(
    weight: Weight,
    choose_grid: Callable[[Array], Grid],
    seen: Statistics | None = None,
    *,
    by: ModelPass,
) -> float:
    """Store a head's, a table's or any other weights as integers that are multiplied in float.

    `seen` describes the input of the weight's only layer. Returns the estimated noise.
    """
    if layer := weight.only_layer:
        rounded = round_matrix(
            layer.matrix(), choose_grid, Inputs.of(layer, seen) if seen else None
        )
        m = Builder(layer.node.graph)
        replace_layer(m, layer, stored_layer(m, layer, rounded), by)
    else:
        rounded = round_rows(weight.constant, choose_grid)
        read_stored(weight, add_rows(weight, rounded, by), by)
    return rounded.noise


def add_rows(weight: Weight, rounded: Rounded, by: ModelPass) -> Stored:
    """Add the constants for what `round_rows` made of this weight."""
    constant = weight.constant
    m = Builder(constant.graph)
    stored = Stored.by_rows(m, rounded, constant.shape, constant.name)
    commit(m, list(m.constants), before=None, sources=weight.readers, by=by)
    return stored


def read_stored(weight: Weight, stored: Stored, by: ModelPass) -> None:
    """Lookups expand their own rows. All other readers share one expansion of the whole."""
    for lookup in weight.lookups:
        m = Builder(lookup.graph)
        _replace(m, [lookup], stored.look_up(m, lookup.operands[1]), by)
    constant, graph = weight.constant, weight.constant.graph
    if constant.is_used:
        m = Builder(graph)
        whole = stored.expand(m)
        commit(m, [whole], before=graph.first, sources=weight.readers, by=by)
        editing.substitute([(constant, whole)], by=by.name)
        graph.initializers.pop(constant, None)
        editing.remove_dead([constant.producer] if constant.producer else [])


def replace_layer(m: Builder, layer: Layer, output: Value, by: ModelPass) -> None:
    _replace(m, [layer.node, layer.last], output, by)


def commit(
    m: Builder,
    values: Sequence[Value],
    *,
    before: Node | None,
    sources: Sequence[Node],
    by: ModelPass,
) -> list[Node]:
    """Add what is staged for these values to the graph, with the large constants in the store."""
    for constant in m.needed(values)[1]:
        constant.tensor = by.context.spill(constant.tensor)
    nodes = m.commit(values, before=before, hint=sources[0].name or sources[0].output.name)
    for node in nodes:
        editing.inherit(node, sources, by.name)
        # onnxruntime fuses a body's DequantizeLinear, and then fails if its weights lie outside.
        if node.op == "DequantizeLinear" and node.graph.owner is not None:
            for operand in node.operands:
                del operand.graph.initializers[operand]
                operand.graph = node.graph
                node.graph.initializers[operand] = None
    return nodes


def _replace(m: Builder, old: Sequence[Node], new: Value, by: ModelPass) -> None:
    first, output = old[0], old[-1].output
    nodes = commit(m, [new], before=old[-1], sources=old, by=by)
    heir = next(node for node in nodes if node.op in _HEIRS)
    heir.name, heir.doc, heir.metadata = layer_name(first), first.doc, first.metadata
    if not output.is_output:  # An output hands its name over when it leaves the interface.
        new.name, output.name = output.name, new.name
    new.declared = output.declared
    editing.substitute([(output, new)], by=by.name, exact=False)
    editing.remove_dead([old[-1]])
