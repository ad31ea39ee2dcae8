"""LSTM layers over a sequence, whose states last from one call to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder, MultiOutputBuilder
from graphmill.formats.circle.builders.demands import (
    TANH,
    Names,
    holds,
    of_type,
    present,
    real,
    shaped,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.formats.circle.weights import hybrid_faults
from graphmill.ir import DType, Value

# Where each group of inputs starts, counted from a layer's first input.
_WEIGHTS, _RECURRENCE, _PEEPHOLES, _BIASES, _PROJECTION = 0, 4, 8, 11, 15
# The file's gates are i, f, c, o and its peepholes i, f, o. ONNX has i, o, f, c and i, o, f.
_GATE_ORDER, _PEEPHOLE_ORDER = (0, 3, 1, 2), (0, 2, 1)


@dataclass(frozen=True)
class _Layer:
    """One direction: the positions of its inputs."""

    first: int
    hidden: int
    cell: int
    backward: bool = False

    @property
    def weights(self) -> Names:
        return self._group(_WEIGHTS, _GATE_ORDER, "a gate's weights")

    @property
    def recurrence(self) -> Names:
        return self._group(_RECURRENCE, _GATE_ORDER, "a gate's recurrent weights")

    @property
    def biases(self) -> Names:
        return self._group(_BIASES, _GATE_ORDER, "a gate's bias")

    @property
    def peepholes(self) -> Names:
        return self._group(_PEEPHOLES, _PEEPHOLE_ORDER, "a peephole")

    @property
    def states(self) -> Names:
        return {self.hidden: "the hidden state", self.cell: "the cell state"}

    def _group(self, start: int, order: Sequence[int], name: str) -> Names:
        return {self.first + start + offset: name for offset in order}


_ONLY = _Layer(first=1, hidden=18, cell=19)
_FORWARD = _Layer(first=1, hidden=35, cell=36)
_BACKWARD = _Layer(first=18, hidden=37, cell=38, backward=True)


@builder("UNIDIRECTIONAL_SEQUENCE_LSTM")
class UnidirectionalSequenceLstm(Builder):
    arity = Arity(inputs=(1, 24), rank=3)

    def validate(self, node: Operator) -> Iterator[str]:
        if len(node.inputs) not in (20, 24):
            yield f"it has {len(node.inputs)} inputs; it must have 20 or 24"
        elif any(node.input(index) for index in range(20, 24)):
            yield "layer normalization is not supported"
        elif node.options.bool("diagonal_recurrent_tensors"):
            yield "diagonal recurrent tensors are not supported"
        else:
            yield from list(_cell_faults(node)) or _layer_faults(node, _ONLY)

    def build(self, g: Emitter, node: Operator) -> Value:
        x = _swap_time(g, node, g.input(node, 0))
        return _swap_time(g, node, _run(g, node, _ONLY, x))


@builder("BIDIRECTIONAL_SEQUENCE_LSTM")
class BidirectionalSequenceLstm(MultiOutputBuilder):
    arity = Arity(inputs=(1, 48), outputs=None, rank=3)

    def validate(self, node: Operator) -> Iterator[str]:
        merged = node.options.bool("merge_outputs")
        if len(node.inputs) != 48:
            yield f"it has {len(node.inputs)} inputs; it must have 48"
        elif faults := list(node.expect(outputs=1 if merged else 2)):
            yield from faults
        elif any(extra and 0 not in extra.shape for extra in node.inputs[39:]):
            yield "auxiliary inputs are not supported"
        elif merged and not node.options.bool("time_major") and node.operand(0).shape[0] != 1:
            yield "merged batch-major outputs need a batch of 1; export it with separate outputs"
        elif faults := list(_cell_faults(node)):
            yield from faults
        else:
            yield from dict.fromkeys(
                [*_layer_faults(node, _FORWARD), *_layer_faults(node, _BACKWARD)]
            )

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        x = _swap_time(g, node, g.input(node, 0))
        outputs = [_run(g, node, layer, x) for layer in (_FORWARD, _BACKWARD)]
        if node.options.bool("merge_outputs"):
            outputs = [g.op.Concat(*outputs, axis=-1)]
        return [_swap_time(g, node, y) for y in outputs]


def _cell_faults(node: Operator) -> Iterator[str]:
    if node.operand(0).quantization is not None:
        yield (
            "quantized activations are not supported, since a float cell is far from the"
            " fixed-point one; import the float or the weight-only quantized model"
        )
    else:
        yield from of_type(node, {0: "the sequence"}, DType.FLOAT)
    if node.options.int("fused_activation_function") != TANH:
        yield "the cell's activation must be TANH"
    if not (clip := node.options.float("cell_clip")) >= 0:
        yield f"cell_clip is {clip}; it must be at least 0"


def _layer_faults(node: Operator, layer: _Layer) -> Iterator[str]:
    if not node.input(layer.first):
        yield "a cell without an input gate (CIFG) is not supported"
        return
    if node.input(layer.first + _PROJECTION):
        yield "a projection is not supported"
        return
    required = {**layer.weights, **layer.recurrence, **layer.biases, **layer.states}
    if any(node.input(index) for index in layer.peepholes):
        required.update(layer.peepholes)
    if faults := list(present(node, required)):
        yield from faults
        return
    yield from real(node, required)
    yield from hybrid_faults(node, *required)
    batch, time, features = node.operand(0).shape
    batch = time if node.options.bool("time_major") else batch
    [units] = node.operand(layer.first).shape[:1] or [None]
    if not units:
        yield f"input {layer.first} must have a fixed number of rows, one for each unit"
        return
    yield from shaped(node, layer.weights, [units, features])
    yield from shaped(node, layer.recurrence, [units, units])
    yield from shaped(node, {**layer.biases, **layer.peepholes}, [units])
    yield from holds(node, layer.states, batch, units)


def _swap_time(g: Emitter, node: Operator, x: Value) -> Value:
    """To ONNX's [time, batch, features] and back. onnxruntime's LSTM has no `layout`."""
    return x if node.options.bool("time_major") else g.op.Transpose(x, perm=[1, 0, 2])


def _run(g: Emitter, node: Operator, layer: _Layer, x: Value) -> Value:
    """The hidden state of every step. The last states go back into their variables."""
    variables = [node.operand(index) for index in layer.states]
    before = [g.variable(variable) for variable in variables]
    run = _clipped_scan if node.options.float("cell_clip") else _lstm
    y, *after = run(g, node, layer, x, before)
    for variable, old, new in zip(variables, before, after, strict=True):
        g.assign(variable, g.op.Reshape(new, g.op.Shape(old)))
    return y


def _lstm(
    g: Emitter, node: Operator, layer: _Layer, x: Value, states: Sequence[Value]
) -> Sequence[Value]:
    def one_direction(inputs: Names, *more: Value) -> Value:
        return g.op.Unsqueeze(_joined(g, node, inputs, *more), [0])

    units = _units(node, layer)
    recurrent_bias = g.const(np.zeros(4 * units, np.float32))
    y, hidden, cell = g.node_with_outputs(
        3,
        "LSTM",
        x,
        one_direction(layer.weights),
        one_direction(layer.recurrence),
        one_direction(layer.biases, recurrent_bias),
        None,
        *(g.op.Reshape(state, [1, -1, units]) for state in states),
        one_direction(layer.peepholes) if _has_peepholes(node, layer) else None,
        hidden_size=units,
        direction="reverse" if layer.backward else None,
    ).outputs
    return g.op.Squeeze(y, [1]), hidden, cell


def _clipped_scan(
    g: Emitter, node: Operator, layer: _Layer, x: Value, states: Sequence[Value]
) -> Sequence[Value]:
    """`cell_clip` bounds the new cell state, whereas ONNX's `clip` bounds the gates' inputs."""
    units, clip = _units(node, layer), node.options.float("cell_clip")
    weights = g.op.Transpose(_joined(g, node, layer.weights), perm=[1, 0])
    from_input = g.op.Add(g.op.MatMul(x, weights), _joined(g, node, layer.biases))
    recurrence = _joined(g, node, layer.recurrence)
    peepholes = [g.input(node, index) for index in layer.peepholes if node.input(index)]
    first = [g.op.Reshape(state, [-1, units]) for state in states]

    def step(body: Emitter, hidden: Value, cell: Value, gates: Value) -> Sequence[Value]:
        op = body.op

        def gate(total: Value, peephole: int, cell: Value) -> Value:
            if peepholes:
                total = op.Add(total, op.Mul(cell, peepholes[peephole]))
            return op.Sigmoid(total)

        gates = op.Gemm(hidden, recurrence, gates, transB=1)
        i, o, f, c = body.node_with_outputs(4, "Split", gates, axis=1, num_outputs=4).outputs
        cell = op.Add(op.Mul(gate(f, 2, cell), cell), op.Mul(gate(i, 0, cell), op.Tanh(c)))
        cell = op.Clip(cell, -clip, clip)
        hidden = op.Mul(gate(o, 1, cell), op.Tanh(cell))
        return hidden, cell, hidden

    directions = [1] if layer.backward else None
    hidden, cell, y = g.node_with_outputs(
        3,
        "Scan",
        *first,
        from_input,
        body=g.body([first[0].type, first[1].type, DType.FLOAT], step, "step"),
        num_scan_inputs=1,
        scan_input_directions=directions,
        scan_output_directions=directions,
    ).outputs
    return y, hidden, cell


def _joined(g: Emitter, node: Operator, inputs: Names, *more: Value) -> Value:
    return g.op.Concat(*(g.input(node, index) for index in inputs), *more, axis=0)


def _units(node: Operator, layer: _Layer) -> int:
    return node.operand(layer.first).shape[0] or 0


def _has_peepholes(node: Operator, layer: _Layer) -> bool:
    return node.input(layer.first + _PEEPHOLES) is not None
