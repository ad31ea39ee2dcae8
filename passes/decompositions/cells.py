"""One step of an LSTM, GRU or RNN."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from graphmill.ir import Node, Value
from graphmill.ir.builder import Builder
from graphmill.passes import Decline

_DEFAULTS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_PARAMETER_COUNTS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), 1),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), 2),
}
_SPELLINGS = {name.lower(): name for name in _PARAMETER_COUNTS}


def activations_of(layer: Node) -> list[tuple[str, tuple[float, ...]]]:
    """Those of all directions, each with the alpha and beta that it takes from their lists."""
    defaults = _DEFAULTS[layer.op] * (1 + (layer.attrs.string("direction") == "bidirectional"))
    names = layer.attrs.strings("activations") if layer.has("activations") else defaults
    lists = [iter(layer.attrs.floats(f"activation_{name}", [])) for name in ("alpha", "beta")]
    activations = []
    for name in (_SPELLINGS.get(name.lower(), "") for name in names[: len(defaults)]):
        count = _PARAMETER_COUNTS.get(name, 0)
        given = tuple(number for numbers in lists[:count] for number in islice(numbers, 1))
        # The runtime's RNN reads the lists by direction instead, and defaults are not specified.
        if not name or len(given) < count or (count and layer.op == "RNN" and len(defaults) > 1):
            raise Decline("an activation's parameters are in doubt")
        activations.append((name, given))
    return activations


class Cell:
    """Stages the layer's weights, outside the loop, in the form that `step` reads them."""

    def __init__(self, outside: Builder, layer: Node) -> None:
        self._layer, self._activations = layer, activations_of(layer)
        self.hidden = size = layer.attrs.int("hidden_size")
        self.state_names = ["initial_h", "initial_c"][: 1 + (layer.op == "LSTM")]
        width = _GATES[layer.op] * size
        r, b, peepholes = (
            value and outside.op.Squeeze(value, axes=[0]) for value in map(layer.input, "RBP")
        )
        r = outside.op.Transpose(r, perm=[1, 0])
        # A GRU's last gate takes its product apart from the other two.
        widths = [2 * size, size] if layer.op == "GRU" else [width]
        self._weights = _split(outside, r, widths)
        self._peepholes = _split(outside, peepholes, [size] * 3) if peepholes else ()
        biases = _split(outside, b, [width, *widths]) if b else []
        self.input_bias, self._biases = biases[0] if biases else None, biases[1:]

    def step(self, b: Builder, x: Value, states: Sequence[Value]) -> list[Value]:
        """The next states, from the last and the input's share of the gates."""
        h = states[0]
        if self._layer.op == "GRU":
            return [self._gru(b, x, h)]
        gates = x + self._recur(b, h, 0)
        if self._layer.op == "RNN":
            return [self._activate(b, 0, gates)]
        return self._lstm(b, gates, states[1])

    def _gru(self, b: Builder, x: Value, h: Value) -> Value:
        gates, candidate = _split(b, x, [2 * self.hidden, self.hidden])
        opened = self._activate(b, 0, gates + self._recur(b, h, 0))
        update, reset = _split(b, opened, [self.hidden] * 2)
        if self._layer.attrs.int("linear_before_reset"):
            candidate += reset * self._recur(b, h, 1)
        else:
            candidate += self._recur(b, reset * h, 1)
        return (1 - update) * self._activate(b, 1, candidate) + update * h

    def _lstm(self, b: Builder, gates: Value, c: Value) -> list[Value]:
        *iof, candidate = _split(b, gates, [self.hidden] * 4)

        def gate(index: int, state: Value) -> Value:
            value = iof[index] + self._peepholes[index] * state if self._peepholes else iof[index]
            return self._activate(b, 0, value)

        admit = gate(0, c)
        forget = 1 - admit if self._layer.attrs.int("input_forget") else gate(2, c)
        c = forget * c + admit * self._activate(b, 1, candidate)
        return [gate(1, c) * self._activate(b, 2, c, clips=False), c]

    def _recur(self, b: Builder, h: Value, index: int) -> Value:
        product = b.op.MatMul(h, self._weights[index])
        return product + self._biases[index] if self._biases else product

    def _activate(self, b: Builder, index: int, x: Value, *, clips: bool = True) -> Value:
        if clips and self._layer.has("clip"):
            limit = self._layer.attrs.float("clip")
            x = b.op.Clip(x, min=-limit, max=limit)
        name, given = self._activations[index]
        if name == "Affine":
            return x * given[0] + given[1]
        if name == "ScaledTanh":
            return given[0] * b.op.Tanh(x * given[1])
        return b.node(name, x, **dict(zip(("alpha", "beta"), given, strict=False))).output


def _split(b: Builder, x: Value, sizes: list[int]) -> Sequence[Value]:
    if len(sizes) == 1:
        return [x]
    return b.node_with_outputs(len(sizes), "Split", x, split=sizes, axis=-1).outputs
