"""The passes that find dead channels and cut them out."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import JsonValue

from graphmill.ir import Const, Graph, Value
from graphmill.ir.value import Marks
from graphmill.passes import ModelPass, PassProperty, PassSpecError, register
from graphmill.passes.pruning.cutting import Cutter
from graphmill.passes.pruning.layers import LAYERS
from graphmill.passes.pruning.masks import MASK, Masks, find_masks

_PROPERTIES = PassProperty.ESSENTIAL | PassProperty.CHANGE_DYNAMIC_STATE


@register
@dataclass(kw_only=True)
class Pruning(ModelPass):
    """Find the channels that filters of zeros make constant, and cut them out of all layers."""

    properties = _PROPERTIES

    threshold: float = 0.0
    """Weights up to this size count as 0. Above 0 the pass is lossy, and needs a wider --rtol."""
    shrink: bool = True
    """False only marks the channels, for `shrink-weights` to cut."""

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < float("inf"):
            raise PassSpecError(f"pruning: threshold is {self.threshold}; it must be 0 or more")

    def run_on_model(self, model: Graph) -> bool:
        masks = find_masks(model, self.threshold, self.transformation_callback)
        before, old = _count_parameters(model), _pop_marks(model)
        if self.shrink and not self.get_pass_config().is_disabled(ShrinkWeights):
            changed = _shrink(masks, self)
            _report(self, model, masks, before, self.threshold if changed else 0)
            return changed or bool(old)
        new = {} if masks.staying.all() else _marks(masks, self.threshold)
        for value, mark in new.items():
            value.marks[MASK] = mark
        _report(self, model, masks, before, 0)
        return new != old


@register
@dataclass(kw_only=True)
class ShrinkWeights(ModelPass):
    """Cut out the channels that `pruning` has marked. Without marks, find the dead ones first."""

    properties = _PROPERTIES

    def run_on_model(self, model: Graph) -> bool:
        masks = find_masks(model, None, self.transformation_callback)
        before, marks = _count_parameters(model), _pop_marks(model)
        changed = _shrink(masks, self)
        threshold = max((mark["threshold"] for mark in marks.values()), default=0)
        _report(self, model, masks, before, threshold if changed else 0)
        return changed or bool(marks)


def _marks(masks: Masks, threshold: float) -> dict[Value, Marks]:
    """An empty mask is a mark too: it says that nothing may go."""
    return {
        value: {
            "axis": channels.axis,
            "size": len(channels.ids),
            "channels": masks.of(value),
            "threshold": threshold,
        }
        for value, channels in masks.channels.items()
    }


def _pop_marks(model: Graph) -> dict[Value, Marks]:
    values = (value for graph in model.graphs() for value in graph.values())
    return {value: value.marks.pop(MASK) for value in values if MASK in value.marks}


def _shrink(masks: Masks, author: ModelPass) -> bool:
    cutter = Cutter(masks.staying, author.context, author.name)
    narrowed = {value for value in masks.channels if masks.of(value)}
    touched = [node for node in masks.crossings if narrowed & {*node.inputs, node.output}]
    for node in touched:
        if edit := masks.crossings[node].edit:
            edit(cutter)
        for value in node.outputs:
            value.declared = None
    return bool(touched)


def _report(author: ModelPass, model: Graph, masks: Masks, before: int, loss: float) -> None:
    """`loss` is the threshold at which channels were cut."""
    recorder = author.context.recorder
    cut = {node: masks.of(node.output) for node in masks.crossings if node.op in LAYERS}
    layers: list[JsonValue] = [
        {"node": node.label, "filters": len(masks.channels[node.output].ids), "dead": len(gone)}
        for node, gone in cut.items()
        if gone
    ]
    filters, after = sum(map(len, cut.values())), _count_parameters(model)
    found: JsonValue = {
        "filters": filters,
        "layers": layers,
        "parameters_before": before,
        "parameters_after": after,
        "lossy": loss > 0,
    }
    summary = f"dead filters: {filters}; parameters: {before:,} before, {after:,} after"
    recorder.report(author.name, found, summary)
    for node, reason in masks.obstacles:
        recorder.decline(author.name, reason, node)
    if loss:
        recorder.note(
            f"pruning is lossy: it took weights up to {loss:g} for 0, "
            "and --rtol says how far the outputs may move"
        )
    elif not layers and masks.obstacles:
        node, reason = masks.obstacles[0]
        recorder.note(
            f'{author.name} found no dead channel that can go; at "{node.label}", {reason}'
        )
    elif not layers:
        recorder.note(f"{author.name} found no dead channel that can go")


def _count_parameters(model: Graph) -> int:
    values = (value for graph in model.graphs() for value in graph.values())
    return sum(value.size for value in values if isinstance(value, Const))
