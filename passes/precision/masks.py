"""Bringing the constants of attention masks into the range of float16."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Tensor, Value, editing
from graphmill.passes import PassBase
from graphmill.passes.precision.sensitivity import VIEWS
from graphmill.passes.precision.tensors import HALF_LIMIT, finite_range

_MASKED = -1e4
"""Its exponential is 0, and a sum of three still counts as fitting."""
_CARRIERS = (*VIEWS, "Where", "Add", "Slice", "Gather", "Concat", "Tile", "Trilu", "Max", "Clip")


def tame_masks(model: Graph, stays: Callable[[Node], bool], by: PassBase) -> bool:
    """Replace hugely negative numbers that only ever end in a Softmax. True if there were any."""
    changed = False
    for value in [value for graph in model.graphs() for value in graph.values()]:
        fill = value.produced_by("ConstantOfShape")
        if value.dtype is not DType.FLOAT:
            continue
        if isinstance(value, Const):
            tensor = value.tensor
        elif fill is not None and fill.has("value"):
            tensor = fill.attrs.tensor("value")
        else:
            continue
        if not _only_masks(value, stays) or finite_range(tensor)[0] >= -HALF_LIMIT:
            continue
        pieces = (
            np.where(np.isfinite(piece) & (piece < -HALF_LIMIT), np.float32(_MASKED), piece)
            for _, piece in tensor.rows()
        )
        if fill is not None:
            fill.set_attr("value", Tensor.of(next(pieces)))
        else:
            tamed = model.constant(by.context.collect(DType.FLOAT, tensor.shape, pieces), "mask")
            editing.substitute([(value, tamed)], by=by.name)
            value.graph.initializers.pop(value, None)
            editing.remove_dead([value.producer] if value.producer else [])
        changed = True
    return changed


def _only_masks(start: Value, stays: Callable[[Node], bool]) -> bool:
    pending, seen = [start], {start}
    while pending:
        if (value := pending.pop()).is_output:
            return False
        for user, slot in value.uses:
            if stays(user):
                return False
            if user.op in ("Softmax", "Shape") or (user.op, slot) == ("Attention", 3):
                continue
            carries = user.op in _CARRIERS or (user.op == "Mul" and value is start)
            if not carries or user.output.dtype is not DType.FLOAT:
                return False
            if user.output not in seen:
                seen.add(user.output)
                pending.append(user.output)
    return start.is_used
