"""Weights that are stored as float16 and cast to float32."""

from __future__ import annotations

import math

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Tensor, editing
from graphmill.ir.builder import Builder
from graphmill.passes import PassBase
from graphmill.passes.precision.tensors import HALF_LIMIT, converted, peak

_SMALLEST_PEAK = 2.0**-10
"""Below this, most elements of a weight would be subnormal."""


def store_as_half(weight: Const, *, by: PassBase) -> None:
    """w -> Cast(float16(w)), or Cast(float16(w / 2^k)) * 2^k if its range needs that."""
    graph, largest = weight.graph, peak(weight.tensor)
    fits = not largest or _SMALLEST_PEAK <= largest <= HALF_LIMIT
    scale = 1 if fits else 2.0 ** math.floor(math.log2(largest))
    tensor = converted(weight.tensor, DType.FLOAT16, by.context, 1 / scale)
    half = Const(graph, graph.fresh_name(f"{weight.name}_float16"), tensor)
    graph.initializers[half] = None
    builder = Builder(graph)
    result = builder.op.Cast(half, to=DType.FLOAT)
    if not fits:
        result = builder.op.Mul(result, builder.const(np.float32(scale)))
    for node in builder.commit([result], before=graph.first, hint=weight.name):
        editing.inherit(node, [], by.name)
    editing.substitute([(weight, result)], by=by.name)
    graph.initializers.pop(weight, None)
    editing.remove_dead([weight.producer] if weight.producer else [])


def weight_casts(model: Graph) -> list[tuple[Node, Tensor]]:
    """The Casts of float16 constants to float32, each with what it reads."""
    return [
        (node, stored.tensor)
        for node in model.walk()
        if node.op == "Cast"
        and isinstance(stored := node.operands[0], Const)
        and (stored.dtype, node.output.dtype) == (DType.FLOAT16, DType.FLOAT)
    ]
