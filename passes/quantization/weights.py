"""A model's weights, each with all the nodes that read it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphmill.ir import Const, DType, Graph, Node
from graphmill.passes.quantization.layers import Layer

_WEIGHT_SLOTS = {
    "Conv": (1,),
    "ConvTranspose": (1,),
    "Gemm": (0, 1),
    "MatMul": (0, 1),
    "Einsum": (0, 1),
    "GRU": (1, 2),
    "LSTM": (1, 2),
    "RNN": (1, 2),
    "Gather": (0,),
    "Slice": (0,),
}
_SMALLEST = 1024
_NARROWEST = 8
"""Weights that no layer reads are worth their new nodes from this size and length of rows on."""
_FEW_NUMBERS = 64


@dataclass(frozen=True)
class Weight:
    constant: Const
    readers: list[Node]
    """Those behind a Transpose stand for it."""

    @property
    def layers(self) -> list[Layer]:
        """Found anew each time, since their inputs change as other layers are replaced."""
        found = map(Layer.of, self.readers)
        return [layer for layer in found if layer and layer.weight is self.constant]

    @property
    def lookups(self) -> list[Node]:
        """The readers that use it as an embedding table."""
        return [node for node in self.readers if _is_lookup(node, self.constant)]

    @property
    def only_layer(self) -> Layer | None:
        return self.layers[0] if len(self.layers) == len(self.readers) == 1 else None

    @cached_property
    def is_finite(self) -> bool:
        return all(np.isfinite(piece).all() for _, piece in self.constant.tensor.rows())


def find_weights(model: Graph) -> list[Weight]:
    """The float32 constants that only products and lookups read, in the order of the nodes."""
    constants = dict.fromkeys(
        value
        for node in model.walk()
        for value in node.operands
        if isinstance(value, Const) and value.dtype is DType.FLOAT and value.rank > 1
    )
    return [weight for constant in constants if (weight := _weight(constant))]


def _weight(constant: Const) -> Weight | None:
    uses = list(constant.uses)
    turned = [node.output for node, _ in uses if node.op == "Transpose"]
    uses = [use for use in uses if use[0].op != "Transpose"]
    uses += [use for value in turned for use in value.uses]
    if any(value.is_output for value in (constant, *turned)):
        return None
    if not uses or any(slot not in _WEIGHT_SLOTS.get(node.op, ()) for node, slot in uses):
        return None
    weight = Weight(constant, list(dict.fromkeys(node for node, _ in uses)))
    return weight if weight.layers or _is_learned(constant) else None


def _is_lookup(node: Node, table: Const) -> bool:
    if node.op != "Gather" or node.inputs[0] is not table or table.rank != 2:
        return False
    return node.attrs.int("axis") in (0, -2) and node.operands[1].rank is not None


def _is_learned(constant: Const) -> bool:
    """Not a mask, a grid of coordinates or a table of indices, which must stay exact."""
    if constant.size < _SMALLEST or max(constant.shape[1:]) < _NARROWEST:
        return False
    numbers = constant.array().ravel()
    some = numbers[np.random.default_rng(0).integers(len(numbers), size=_SMALLEST)]
    return len(np.unique(some[some != np.rint(some)])) > _FEW_NUMBERS
