"""The passes that spread types, intervals and flags over the regions that share integers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import or_
from typing import Literal, TypedDict

from graphmill.ir import Const, Graph, Node, Value
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import ModelPass, register
from graphmill.passes.low_precision.markup.operators import PRODUCTS, data_inputs, data_outputs
from graphmill.passes.low_precision.markup.propagation import SharedAttribute
from graphmill.passes.low_precision.toolkit.attributes import (
    AVERAGE_POOLS,
    is_disabled,
    is_per_tensor,
    is_precision_preserved,
    port_precisions,
    precision_intersection,
    types_for_levels,
)
from graphmill.passes.low_precision.toolkit.quantizers import calculate_levels


@register
@dataclass(kw_only=True)
class PropagateSharedValue(ModelPass):
    """Share one attribute among the values that hold the same integers."""

    attribute: Literal["precisions", "intervals", "align", "preserved"] = "precisions"
    """Which one. Consumers add nothing to it: that is left to the pass of each attribute."""

    def run_on_model(self, model: Graph) -> bool:
        if self.attribute == "preserved":
            return _preserved(model, requantize=False).propagate(model).save()
        known = {"precisions": _PRECISIONS, "intervals": _intervals(False), "align": _ALIGN}
        return known[self.attribute].propagate(model).save()


@register
class PropagatePrecisions(ModelPass):
    """Narrow the types of each FakeQuantize to those that all readers of its integers take."""

    def run_on_model(self, model: Graph) -> bool:
        groups = _PRECISIONS.propagate(model)
        for member, node, port in _PRECISIONS.enabled_ports(model, groups):
            if types := port_precisions(node, port):
                _PRECISIONS.add(groups, member, list(map(str, types)))
        return groups.save()


@register
@dataclass(kw_only=True)
class MarkupAvgPoolPrecisionPreserved(ModelPass):
    """Mark the average pools that must give integers, since a Conv, MatMul or Gemm reads them."""

    requantize: bool = False
    """Also behind the quantizers that the model came with. That changes its results."""

    def run_on_model(self, model: Graph) -> bool:
        if not any(node.op in AVERAGE_POOLS for node in model.walk()):
            return False
        attribute = _preserved(model, self.requantize)
        groups = attribute.propagate(model)
        for member, node, _ in attribute.enabled_ports(model, groups):
            if node.op in PRODUCTS:
                groups[member] = True
        return groups.save()


@register
@dataclass(kw_only=True)
class AlignQuantizationIntervals(ModelPass):
    """Find the interval that holds those of all FakeQuantizes whose results are concatenated."""

    requantize: bool = False
    """Also for the quantizers that the model came with. That changes its results."""

    def run_on_model(self, model: Graph) -> bool:
        return _has_concat(model) and _intervals(self.requantize).propagate(model).save()


@register
class AlignQuantizationParameters(ModelPass):
    """Mark where the inputs of a Concat need one scale, since it leads to a per-tensor input."""

    def run_on_model(self, model: Graph) -> bool:
        if not _has_concat(model):
            return False
        groups = _ALIGN.propagate(model)
        joined = _reached(model, lambda node: node.op == "Concat", is_precision_preserved)
        for member, node, port in _ALIGN.enabled_ports(model, groups):
            if member in joined and is_per_tensor(node, port):
                groups[member] = True
        return groups.save()


def _possible_types(node: Node) -> list[str] | None:
    if node.op != FAKE_QUANTIZE:
        return None
    return list(map(str, types_for_levels(node.attrs.int("levels"))))


_PRECISIONS = SharedAttribute("precisions", _possible_types, precision_intersection)
_ALIGN = SharedAttribute(
    "align", lambda node: False if node.op == FAKE_QUANTIZE else None, or_, is_about_scales=True
)


def _preserved(model: Graph, requantize: bool) -> SharedAttribute:
    def crosses(node: Node) -> bool:
        return not is_disabled(node) if node.op in AVERAGE_POOLS else is_precision_preserved(node)

    quantized = _reached(model, partial(_may_change, requantize=requantize), crosses)

    def create(node: Node) -> bool | None:
        return False if node.op in AVERAGE_POOLS and node.output in quantized else None

    return SharedAttribute("preserved", create, or_, crosses, is_about_scales=True)


class _Intervals(TypedDict):
    combined: list[float]
    narrowest: list[float]
    levels: int
    """0 if the members differ in it."""
    min_levels: int
    """How many the narrowest keeps on the grid of the combined one."""


def _intervals(requantize: bool) -> SharedAttribute:
    def create(node: Node) -> _Intervals | None:
        if not _may_change(node, requantize=requantize):
            return None
        limits = [limit.fill() if isinstance(limit, Const) else None for limit in node.inputs[3:]]
        low, high = limits
        if low is None or high is None or not low < high:
            return None
        own, levels = [low, high], node.attrs.int("levels")
        return _Intervals(combined=own, narrowest=own, levels=levels, min_levels=levels)

    return SharedAttribute("intervals", create, _merge_intervals, is_about_scales=True)


def _merge_intervals(a: _Intervals, b: _Intervals) -> _Intervals:
    ends = a["combined"] + b["combined"]
    hull = [min(ends), max(ends)]
    narrowest = min(a["narrowest"], b["narrowest"], key=lambda pair: (pair[1] - pair[0], pair))
    levels = a["levels"] if a["levels"] == b["levels"] else 0
    kept = levels and calculate_levels((0, levels - 1), _pair(hull), _pair(narrowest)).count
    return _Intervals(combined=hull, narrowest=narrowest, levels=levels, min_levels=kept)


def _pair(ends: list[float]) -> tuple[float, float]:
    return ends[0], ends[1]


def _may_change(node: Node, *, requantize: bool) -> bool:
    return node.op == FAKE_QUANTIZE and (requantize or "imported" not in node.marks)


def _has_concat(model: Graph) -> bool:
    return any(node.op == "Concat" for node in model.walk())


def _reached(
    model: Graph, starts: Callable[[Node], bool], crosses: Callable[[Node], bool]
) -> set[Value]:
    """The outputs of the nodes that start, and of those that pass on nothing but such values."""
    reached: set[Value] = set()
    for node in model.walk():
        if starts(node) or (crosses(node) and reached.issuperset(data_inputs(node))):
            reached.update(data_outputs(node))
    return reached
