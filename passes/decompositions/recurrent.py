"""Writing out LSTM, GRU and RNN: by direction, and as a Scan of their cells."""

from __future__ import annotations

from collections.abc import Sequence

from graphmill.ir import DType, Graph, Node, Type, Value
from graphmill.ir.builder import Builder
from graphmill.ir.graph import Port
from graphmill.ir.inference.engine import forget_types
from graphmill.ir.types import Declared
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.decompositions.cells import Cell, activations_of

_LAYER = op["LSTM", "GRU", "RNN"]
_BY_DIRECTION = ("W", "R", "B", "initial_h", "initial_c", "P")


@rule(_LAYER(..., direction="bidirectional"), enabled=False, proves_shape=True)
def split_bidirectional(m: Match) -> Sequence[Value]:
    """A bidirectional LSTM, GRU or RNN -> a forward one, a reverse one and Concats"""
    return _by_direction(m, m.root)


def _by_direction(m: Match, layer: Node) -> Sequence[Value]:
    _require_time_first(layer)
    activations, halves = activations_of(layer), []
    count, stacked = len(activations) // 2, {layer.input(name) for name in _BY_DIRECTION}
    for index, direction in enumerate(("forward", "reverse")):
        own = activations[index * count : (index + 1) * count]
        inputs = [
            m.op.Gather(value, [index]) if value and slot and value in stacked else value
            for slot, value in enumerate(layer.inputs)
        ]
        attrs = {
            **layer.attrs,
            "direction": direction,
            "activations": [name for name, _ in own] if layer.has("activations") else None,
            "activation_alpha": [given[0] for _, given in own if given] or None,
            "activation_beta": [given[1] for _, given in own if given[1:]] or None,
        }
        halves.append(m.node_with_outputs(len(layer.outputs), layer.op, *inputs, **attrs).outputs)
    pairs = enumerate(zip(*halves, strict=True))
    return [m.op.Concat(*pair, axis=0 if slot else 1) for slot, pair in pairs]


@rule(_LAYER(p.x, p.w, p.r, ...), enabled=False, proves_shape=True)
def decompose_rnn(m: Match, x: Value, w: Value) -> Sequence[Value] | Decline:
    """LSTM, GRU, RNN -> a MatMul of the whole sequence, and a Scan of cells

    onnxruntime's Scan rejects a sequence without steps. Its layers can lose a NaN, which the cells
    pass on.
    """
    layer = m.root
    if x.shape and x.shape[0] == 0:
        return Decline("the sequence is empty")
    if m.opset < 11:
        return Decline("needs opset 11")
    direction = layer.attrs.string("direction")
    if direction == "bidirectional":
        return _by_direction(m, layer)
    _require_time_first(layer)
    cell = Cell(m, layer)
    sequences = [m.op.MatMul(x, m.op.Transpose(m.op.Squeeze(w, axes=[0]), perm=[1, 0]))]
    if cell.input_bias:
        sequences[0] += cell.input_bias
    sizes = m.op.Shape(x)
    if lengths := layer.input("sequence_lens"):
        lengths = m.op.Unsqueeze(m.op.Cast(lengths, to=DType.INT64), axes=[1])
        steps = m.op.Range(m.const(0, like=DType.INT64), m.op.Gather(sizes, 0), 1)
        sequences.append(m.op.Less(m.op.Unsqueeze(steps, axes=[1, 2]), lengths))
    state_shape = m.op.Concat(m.op.Gather(sizes, [1]), [cell.hidden], axis=0)
    zero = m.const(0, like=x.dtype)
    states = [
        m.op.Squeeze(given, axes=[0]) if given else m.op.Expand(zero, state_shape)
        for given in map(layer.input, cell.state_names)
    ]
    backward = int(direction == "reverse")
    *finals, outputs = m.node_with_outputs(
        len(states) + 1,
        "Scan",
        *states,
        *sequences,
        body=_body(m, cell, states, sequences),
        num_scan_inputs=len(sequences),
        scan_input_directions=[backward] * len(sequences),
        scan_output_directions=[backward],
    ).outputs
    if lengths:  # For an empty sequence the runtime gives zeros, not the initial state.
        finals = [m.op.Where(m.op.Greater(lengths, 0), final, zero) for final in finals]
    results = [m.op.Unsqueeze(outputs, axes=[1]), *(m.op.Unsqueeze(f, axes=[0]) for f in finals)]
    return results[: len(layer.outputs)]


def _body(m: Match, cell: Cell, states: list[Value], sequences: list[Value]) -> Graph:
    """It reads only staged values, so that a decline leaves the model's own without new users."""
    body = Graph(m.graph.header, "cell")
    inputs = [
        Value(body, m.graph.fresh_name("cell_input"), Type(value.dtype))
        for value in (*states, *sequences)
    ]
    old, (gates, *running) = inputs[: len(states)], inputs[len(states) :]
    inside = Builder(body)
    with inside.activate():
        new = cell.step(inside, gates, old)
        output = inside.op.Where(running[0], new[0], 0) if running else inside.op.Identity(new[0])
        if running:
            new = [inside.op.Where(running[0], *pair) for pair in zip(new, old, strict=True)]
    for node in inside.staged:
        for value in node.outputs:
            value.name = m.graph.fresh_name(f"cell_{node.op_type}")
        body.insert(node)
    for constant in inside.constants:
        constant.graph = m.graph.root
        m.constants[constant] = None
    body.set_inputs(map(_port, inputs))
    body.set_outputs(map(_port, [*new, output]))
    forget_types(body)  # Inference takes the type of a state for proved, and would add no shape.
    return body


def _require_time_first(layer: Node) -> None:
    if layer.attrs.int("layout", 0):
        raise Decline("the batch comes first")


def _port(value: Value) -> Port:
    """onnxruntime's Scan needs the ranks, and may not know that of the sequence."""
    return Port(value, Declared(value.dtype, (None, None)))
