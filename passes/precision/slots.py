"""Which inputs and outputs of a node can take another element type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx.defs import OpSchema

from graphmill.ir import DType, Node, Type, Value
from graphmill.runtime.kernels import has_kernel

TYPE_ATTRIBUTES = {
    "Cast": "to",
    "ConstantOfShape": "value",
    **dict.fromkeys(["EyeLike", "Bernoulli", "Multinomial"], "dtype"),
    **dict.fromkeys(["RandomNormal", "RandomNormalLike"], "dtype"),
    **dict.fromkeys(["RandomUniform", "RandomUniformLike"], "dtype"),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], "output_datatype"),
    "MelWeightMatrix": "output_datatype",
}
"""The attribute that sets the type of an operator's output."""
INDIFFERENT_OPS = ("Cast", "Shape", "Size")
"""They read a value in whatever type it has."""

_CONTROL_FLOW = ("If", "Loop", "Scan")
# Other bits, or a rounded scale, would stand for other numbers.
_EXACT_OPS = ("BitCast", "QuantizeLinear", "DequantizeLinear", "QLinearMatMul")
_FLOAT32_SETTINGS = ("roi", "ratio")


@dataclass(frozen=True)
class Slots:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def movable_slots(node: Node, source: DType, target: DType) -> Slots | None:
    """The slots that go from one type to the other together, or None if the node has to stay."""
    values = [*node.operands, *(value for value in node.outputs if value.name)]
    if node.schema is None or node.op != node.op_type or node.op in _EXACT_OPS:
        return None
    if not all(value.dtype for value in values):  # It is unknown, or a sequence or the like.
        return None
    inputs, outputs = _slots_of(node.inputs, source), _slots_of(node.outputs, source)
    if node.op in _CONTROL_FLOW:
        has_count = node.op == "Loop" or node.opset < 9
        return Slots(tuple(slot for slot in inputs if slot or not has_count), outputs)
    if node.bodies or not (inputs or outputs):
        return None
    # The runtime's detour through float32 fails for a generator that is told to give float16.
    if target is DType.FLOAT16 and TYPE_ATTRIBUTES.get(node.op) in ("dtype", "output_datatype"):
        return None

    schema, name = node.schema.onnx, f"tensor({target})"
    formals = {slot: _formal(schema.inputs, slot) for slot in inputs}
    inputs = tuple(
        slot
        for slot, formal in formals.items()
        if name in formal.types
        and node.op not in INDIFFERENT_OPS
        and not (formal.name in _FLOAT32_SETTINGS and source is DType.FLOAT)
    )
    bound = {formals[slot].type_str for slot in inputs}
    outputs = tuple(
        slot
        for slot in outputs
        if name in (formal := _formal(schema.outputs, slot)).types
        and (formal.type_str in bound or node.op in TYPE_ATTRIBUTES)
    )
    slots = Slots(inputs, outputs)
    return slots if (inputs or outputs) and _runs(node, slots, target) else None


def _slots_of(values: Sequence[Value | None], dtype: DType) -> tuple[int, ...]:
    return tuple(slot for slot, value in enumerate(values) if value and value.dtype is dtype)


def _formal(formals: Sequence[OpSchema.FormalParameter], slot: int) -> OpSchema.FormalParameter:
    return formals[min(slot, len(formals) - 1)]


def _runs(node: Node, slots: Slots, target: DType) -> bool:
    def retyped(value: Value, moves: bool) -> Value:
        return Value(node.graph, type=Type(target if moves else value.dtype))

    inputs = [v and retyped(v, slot in slots.inputs) for slot, v in enumerate(node.inputs)]
    trial = Node(node.graph, node.op_type, inputs)
    trial.set_outputs(retyped(v, slot in slots.outputs) for slot, v in enumerate(node.outputs))
    return has_kernel(trial)
