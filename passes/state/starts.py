"""What a layer's state starts from, and making it an input and an output of the model."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Array, Const, Declared, Dim, Graph, Node, Port, Tensor, Value
from graphmill.ir.builder import Builder
from graphmill.ir.editing import inherit, remove_dead
from graphmill.ir.state import Size, StatePair, fed_sizes, read_pairs
from graphmill.passes import PassRefused
from graphmill.passes.state.layers import Carried
from graphmill.passes.state.time_axis import MEASURES

_KEEPS_A_FILL = (
    *("Expand", "Tile", "Gather", "Slice", "Split"),
    *("Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
)
_FIRST_IR_WITH_DEFAULTS = 4


def origins(value: Value | None) -> set[str]:
    """The inputs of the model on whose elements, not only sizes, this value depends."""
    seen: set[Value] = set()
    pending = [value] if value else []
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            if current.producer and current.producer.op not in MEASURES:
                pending += current.producer.reads()
    return {v.name for v in value.graph.root.inputs if v in seen} if value else set()


def constant_start(layer: Node, state: Carried) -> Array:
    """An array that broadcasts to the first value of a state that no data decides."""
    value, moves = layer.input(state.first), []
    if value is None:
        return np.zeros(())
    while not isinstance(value, Const) and (node := value.produced_by(*_KEEPS_A_FILL)):
        moves.append(node)
        value = node.operands[0]
    array: Array | None = None
    if isinstance(value, Const):
        array = value.array() if value.fill() is None else value.array().ravel()[:1].reshape(())
    elif fill := value.produced_by("ConstantOfShape"):
        array = (
            fill.attrs.tensor("value").array().reshape(()) if fill.has("value") else np.zeros(())
        )
    for node in reversed(moves):
        array = array if array is None or not array.ndim else _moved(array, node)
    if array is None:
        problem = f"its initial {state.role} is computed in a way that cannot be stored"
        raise PassRefused(layer, f"{problem}; run common-optimizations first, or fix the batch")
    return array


def _moved(array: Array, node: Node) -> Array | None:
    shape = node.operands[0].shape
    if shape is None:
        return None
    array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    if node.op == "Tile":
        repeats = node.operands[1].elements or (None,) * array.ndim
        return array if all(1 in pair for pair in zip(array.shape, repeats, strict=True)) else None
    if node.op == "Slice":
        starts, ends = node.ints("starts"), node.ints("ends")
        if starts is None or ends is None:
            return None
        axes, steps = node.ints("axes", range(len(starts))), node.ints("steps", [1] * len(starts))
        if axes is None or steps is None:
            return None
        cuts = [slice(None)] * array.ndim
        for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
            if array.shape[axis] != 1:
                cuts[axis] = slice(*bounds)
        return array[tuple(cuts)]
    return array if node.op in ("Expand", "Identity") else None


def expose(layer: Node, state: Carried, start: Array, name: str, by: str) -> StatePair:
    """Give the model an input for the first value of the state, and an output for the last."""
    model, old = layer.graph, layer.input(state.first)
    dtype = (old or layer.operands[0]).dtype
    dims = _in_terms_of_inputs(model, _shape(layer, state))
    is_zero = not start.any()
    shape = tuple(size if isinstance(size, int) or (size and is_zero) else 1 for size in dims)
    declared = Declared(dtype, dims)
    first = read = Value(model, model.fresh_name(name))
    if not is_zero:
        sizes = [size for size in shape if isinstance(size, int)]
        first.default = Tensor.of(np.broadcast_to(start, sizes).astype(dtype.numpy), dtype)
        model.header.ir_version = max(model.header.ir_version, _FIRST_IR_WITH_DEFAULTS)
    model.set_inputs([*model.input_ports, Port(first, declared)])
    if shape != dims:  # It starts with one row, which only a run can repeat as often as needed.
        read = _expanded(first, layer, state, by)
    layer.set_input(state.first, read)
    if old is not None:
        remove_dead([old.producer] if old.producer else [])
        if not old.is_used:
            old.graph.initializers.pop(old, None)
    last = _last(layer, state, model.fresh_name(f"{first.name}_out"), by)
    model.set_outputs([*model.output_ports, Port(last, declared)])
    return StatePair(first.name, last.name, "zeros" if is_zero else "default", shape)


def _shape(layer: Node, state: Carried) -> tuple[Dim | None, ...]:
    if layer.op == "Scan":
        if (shape := layer.operands[state.first].shape) is None:
            raise PassRefused(layer, f"the rank of its {state.role} is unknown")
        return shape
    x, _, r = layer.operands[:3]
    layout = layer.attrs.int("layout", 0)
    batch = x.shape[1 - layout] if x.shape else None
    hidden = r.shape[-1] if r.shape else layer.attrs.int("hidden_size")
    return (batch, 1, hidden) if layout else (1, batch, hidden)


def _in_terms_of_inputs(model: Graph, shape: tuple[Dim | None, ...]) -> tuple[Size, ...]:
    shapes = {value.name: value.shape for value in model.inputs}
    names: dict[Dim | None, str] = {
        known[axis]: name
        for name, places in fed_sizes(model, read_pairs(model)).items()
        for source, axis in places
        if (known := shapes[source])
    }
    return tuple(size if isinstance(size, int) else names.get(size) for size in shape)


def _expanded(first: Value, layer: Node, state: Carried, by: str) -> Value:
    build = Builder(layer.graph)
    if layer.op == "Scan":
        target = build.op.Shape(layer.operands[state.first])
    else:
        axis = 1 - layer.attrs.int("layout", 0)
        batch = build.op.Gather(build.op.Shape(layer.operands[0]), [axis])
        target = build.op.Concat(batch, build.const(np.ones(2 - axis, np.int64)), axis=0)
    result = build.op.Expand(first, target)
    for node in build.commit([result], before=layer, hint=first.name):
        inherit(node, [layer], by)
    return result


def _last(layer: Node, state: Carried, name: str, by: str) -> Value:
    model = layer.graph
    missing = range(len(layer.outputs), state.last + 1)
    layer.set_outputs([*layer.outputs, *(Value(model) for _ in missing)])
    value = layer.outputs[state.last]
    if not value.is_output:
        value.name, value.declared = name, None
        return value
    copy = Node(model, "Identity", [value], outputs=[name], name=model.fresh_name("Identity"))
    inherit(copy, [layer], by)
    model.insert(copy)
    return copy.output
