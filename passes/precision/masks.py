"""Bringing the constants of attention masks into the range of float16."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Tensor, Value, editing
from graphmill.passes import PassBase
from graphmill.passes.precision.sensitivity import VIEWS
from graphmill.passes.precision.tensors import HALF_LIMIT, finite_range

_MASKED = -1e4
# Not Add: the lowest float absorbs the scores of a fully masked row, and -10000 does not.
_CARRIERS = (*VIEWS, "Where", "Slice", "Gather", "Concat", "Tile", "Trilu")


def tame_masks(model: Graph, stays: Callable[[Node], bool], by: PassBase) -> bool:
    """Replace hugely negative numbers that only stand in for Softmax scores. True if any did."""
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
        for user in value.users:
            if stays(user):
                return False
            if user.op in ("Softmax", "Shape"):
                continue
            if user.op not in _CARRIERS or user.output.dtype is not DType.FLOAT:
                return False
            if user.output not in seen:
                seen.add(user.output)
                pending.append(user.output)
    return start.is_used
