"""Initial states of recurrent layers that are what the layer assumes without them."""

from graphmill.ir import Const, Value
from graphmill.passes import Decline, Match, op, rule

_MOVES = ("Expand", "Tile", "Split", "Slice", "Gather", "Reshape", "Squeeze", "Unsqueeze")
_MAX_MOVES = 4
_FIRST_STATE = 5
_STATES = 2


@rule(op["LSTM", "GRU", "RNN"](...))
def eliminate_zero_state(m: Match) -> list[Value | None] | Decline:
    """LSTM(x, w, r, b, lengths, zeros, zeros) -> LSTM(x, w, r, b, lengths); also GRU and RNN"""
    layer = m.root
    inputs = list(layer.inputs)
    slots = range(_FIRST_STATE, _FIRST_STATE + _STATES)
    zeros = [slot for slot in slots if (state := layer.input(slot)) and _is_zero(state)]
    if not zeros:
        return Decline("no state is known to be zero")
    for slot in zeros:
        inputs[slot] = None
    return list(m.node_with_outputs(len(layer.outputs), layer.op, *inputs, **layer.attrs).outputs)


def _is_zero(value: Value) -> bool:
    for _ in range(_MAX_MOVES):
        if node := value.produced_by(*_MOVES):
            value = node.operands[0]
    if fill := value.produced_by("ConstantOfShape"):
        return not fill.has("value") or not fill.attrs.tensor("value").array().any()
    return isinstance(value, Const) and value.fill() == 0
