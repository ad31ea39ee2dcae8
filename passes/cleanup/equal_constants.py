"""Constants that a model holds more than once."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from graphmill.ir import Const, DType, Graph
from graphmill.ir.editing import remove_dead, substitute
from graphmill.passes import ModelPass, register

_QUANTIZED_OPS = frozenset(
    {"DequantizeLinear", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
)


@register
@dataclass(kw_only=True)
class MergeEqualConstants(ModelPass):
    """Replace the constants of equal type, shape and bytes with one initializer of the main graph.

    Outputs, the defaults of inputs, and quantized weights with their parameters stay.
    """

    def run_on_model(self, model: Graph) -> bool:
        groups = [
            [
                value
                for graph in model.graphs()
                for value in graph.values()
                if isinstance(value, Const) and value.uses and not value.is_output
            ]
        ]
        # Each key reads more than the last, and only of constants that are still alike.
        for key in (_description, _first_bytes, _digest):
            groups = [alike for group in groups for alike in _alike(group, key)]
        changed = False
        for group in groups:
            if len(free := [value for value in group if not self._is_protected(value)]) > 1:
                self._merge(model, free)
                changed = True
        return changed

    def _is_protected(self, value: Const) -> bool:
        node = value.producer
        if node is not None and ("no_fold" in node.marks or self.transformation_callback(node)):
            return True
        return _belongs_to_kernel(value) or any(map(self.transformation_callback, value.users))

    def _merge(self, model: Graph, equals: list[Const]) -> None:
        kept = first = equals[0]  # The main graph's initializers come first.
        if first not in model.initializers:
            name = first.name if first.graph is model else model.fresh_name(first.name)
            kept = Const(model, name, first.tensor)
            kept.marks = first.marks
            model.initializers[kept] = None
        for value in equals:
            if value is kept:
                continue
            substitute([(value, kept)], by=self.name)
            remove_dead([value.producer] if value.producer else [])
            value.graph.initializers.pop(value, None)
            if value is not first:
                self.context.recorder.fire(self.name)


def _belongs_to_kernel(value: Const) -> bool:
    """Whether onnxruntime rewrites this constant for a quantized kernel, and needs it unshared.

    It does not fuse MatMulNBits if the weight or its scale is shared, and fails to load if they
    lie in an outer graph. With `session.x64quantprecision` it fails on a shared int8 zero point.
    """
    return any(
        (user.op == "DequantizeLinear" and isinstance(user.inputs[0], Const))
        or (value.dtype is DType.INT8 and (user.op in _QUANTIZED_OPS or user.schema is None))
        for user in value.users
    )


def _alike(values: Iterable[Const], key: Callable[[Const], Hashable]) -> list[list[Const]]:
    groups: dict[Hashable, list[Const]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _description(value: Const) -> Hashable:
    return value.dtype, value.shape, json.dumps(value.marks, sort_keys=True) if value.marks else ""


def _first_bytes(value: Const) -> Hashable:
    return value.tensor.payload.head


def _digest(value: Const) -> Hashable:
    payload = value.tensor.payload
    return payload.digest if payload.size > len(payload.head) else None
