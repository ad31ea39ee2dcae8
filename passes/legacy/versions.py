"""Older opsets and IR versions, without local functions."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from graphmill.ir import Graph
from graphmill.ir.census import all_graphs
from graphmill.ir.header import Header
from graphmill.passes import ModelPass, PassProperty, PassRefused, PassSpecError, register
from graphmill.passes.cleanup.functions import InlineFunctions, drop_uncalled_functions
from graphmill.passes.opsets.converting import ModelConverter
from graphmill.passes.opsets.versions import TARGETS, content_needs, match_ir_version

_LOWEST_VERSION = 4
_COLUMNS = {"": 2, "ai.onnx.ml": 3, "ai.onnx.training": 4, "ai.onnx.preview.training": 4}
"""Of ONNX's table of releases. Other domains are tied to no IR version."""


def highest_opsets(ir_version: int) -> dict[str, int]:
    """For each of ONNX's domains, or 0 if it came later. A version yet to come limits none."""
    if ir_version > onnx.IR_VERSION:
        return {}
    releases = [row for row in onnx.helper.VERSION_TABLE if row[1] <= ir_version]
    return {
        domain: max((int(row[column]) for row in releases if column < len(row)), default=0)
        for domain, column in _COLUMNS.items()
    }


@register
@dataclass(kw_only=True)
class ConvertOpSet1ToLegacy(ModelPass, name="convert-to-legacy"):
    """Convert the model down to an old opset, with the lowest IR version and no local functions."""

    properties = PassProperty.ESSENTIAL

    opset: int = 11
    """The highest version of the standard domain to leave."""

    def __post_init__(self) -> None:
        if self.opset not in TARGETS:
            raise PassSpecError(f"convert-to-legacy: opsets run from {TARGETS[0]} to {TARGETS[-1]}")

    def run_on_model(self, model: Graph) -> bool:
        version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", self.opset)])
        changed = _lower(self, model, highest_opsets(version) | {"": self.opset}, inline=True)
        for function in model.header.functions.values():
            raise PassRefused(None, f'the local function "{function.name}" cannot be inlined')
        return changed


@register
@dataclass(kw_only=True)
class LimitIrVersion(ModelPass):
    """Lower the IR version to at most this one, and the opsets to those that it knows."""

    properties = PassProperty.ESSENTIAL

    version: int
    """The highest IR version that the runtime reads."""

    def __post_init__(self) -> None:
        if self.version < _LOWEST_VERSION:
            raise PassSpecError(f"limit-ir-version: the lowest version is {_LOWEST_VERSION}")

    def run_on_model(self, model: Graph) -> bool:
        header, limits = model.header, highest_opsets(self.version)
        fits = all(_newest(model, domain) <= limit for domain, limit in limits.items())
        if fits and header.ir_version <= self.version:
            return False
        opset = header.opset
        _lower(self, model, limits or {"": opset}, inline=self.version < 10)
        if faults := list(self._faults(model, limits)):
            more = f" (and {len(faults) - 1} more)" if faults[1:] else ""
            raise PassRefused(None, f"cannot reach IR version {self.version}: {faults[0]}{more}")
        if header.opset < opset:
            self.context.recorder.note(
                f"the opset is lowered from {opset} to {header.opset}, "
                f"the highest of IR version {self.version}"
            )
        return True

    def _faults(self, model: Graph, limits: dict[str, int]) -> Iterator[str]:
        for domain, limit in limits.items():
            yield from _too_new(model, domain, limit)
        for version, what in content_needs(model):
            if version > self.version:
                yield f"{what} needs IR version {version}"


def _lower(owner: ModelPass, model: Graph, limits: dict[str, int], *, inline: bool) -> bool:
    """A domain other than the standard one stays as it is if a node needs that."""
    header, inliner = model.header, InlineFunctions()

    def versions() -> object:
        return header.ir_version, [dict(each.opsets) for each in _headers(model)]

    before = versions()
    inliner.context = owner.context
    inliner.set_pass_config(owner.get_pass_config())
    changed = inline and inliner.run_on_model(model)
    drop_uncalled_functions(model)
    if _newest(model, "") > limits[""]:
        ModelConverter(owner, min(header.opset or limits[""], limits[""])).convert(model)
        changed |= inline and inliner.run_on_model(model)  # Their opsets agree now.
    for domain, limit in limits.items():
        if domain and _newest(model, domain) > limit and not any(_too_new(model, domain, limit)):
            for each in _headers(model):
                if (version := each.opsets.pop(domain, 0)) and limit:
                    each.opsets[domain] = min(version, limit)
    match_ir_version(model, lower=True)
    return changed or before != versions()


def _headers(model: Graph) -> list[Header]:
    return [model.header, *(function.body.header for function in model.header.functions.values())]


def _newest(model: Graph, domain: str) -> int:
    return max(header.version_of(domain) for header in _headers(model))


def _too_new(model: Graph, domain: str, limit: int) -> Iterator[str]:
    """A line for each node of the domain whose definition is later than this version of it."""
    for graph in all_graphs(model):
        for node in graph.nodes():
            since = node.schema.since if node.schema else node.opset
            if node.domain == domain and since > limit:
                yield f'{node.op_type} "{node.label}" needs version {since} of "{domain}"'
