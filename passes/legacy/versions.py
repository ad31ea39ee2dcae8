"""Older opsets and IR versions, without local functions."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.passes import ModelPass, PassProperty, PassRefused, PassSpecError, register
from graphmill.passes.cleanup.functions import InlineFunctions, drop_uncalled_functions
from graphmill.passes.opsets.converting import ModelConverter
from graphmill.passes.opsets.versions import TARGETS, match_ir_version

HIGHEST_OPSET = {4: 9, 5: 10, 6: 11, 7: 14, 8: 18, 9: 20, 10: 22, 11: 23, 12: 24, 13: 27}
"""For each IR version."""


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
        changed = _lower(self, model, self.opset, inline=True)
        for function in model.header.functions.values():
            raise PassRefused(None, f'the local function "{function.name}" cannot be inlined')
        return changed


@register
@dataclass(kw_only=True)
class LimitIrVersion(ModelPass):
    """Lower the IR version to at most this one, and the opset to one that it knows."""

    properties = PassProperty.ESSENTIAL

    version: int
    """The highest IR version that the runtime reads."""

    def __post_init__(self) -> None:
        if self.version < min(HIGHEST_OPSET):
            raise PassSpecError(f"limit-ir-version: the lowest version is {min(HIGHEST_OPSET)}")

    def run_on_model(self, model: Graph) -> bool:
        header, opset = model.header, HIGHEST_OPSET.get(self.version, TARGETS[-1])
        if header.ir_version <= self.version and header.opset <= opset:
            return False
        _lower(self, model, opset, inline=self.version < 10)
        if header.ir_version > self.version:
            problem = f"types, functions or other domains need IR version {header.ir_version}"
            raise PassRefused(None, f"cannot reach IR version {self.version}: its {problem}")
        return True


def _lower(owner: ModelPass, model: Graph, opset: int, *, inline: bool) -> bool:
    header, inliner = model.header, InlineFunctions()
    before = header.opset, header.ir_version, len(header.functions)
    inliner.context = owner.context
    inliner.set_pass_config(owner.get_pass_config())
    changed = inline and inliner.run_on_model(model)
    drop_uncalled_functions(model)
    if header.opset > opset:
        ModelConverter(owner, opset).convert(model)
        changed |= inline and inliner.run_on_model(model)  # Their opsets agree now.
    match_ir_version(model, lower=True)
    return changed or before != (header.opset, header.ir_version, len(header.functions))
