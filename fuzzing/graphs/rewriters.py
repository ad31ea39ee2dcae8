"""All that a run should fire."""

from __future__ import annotations

from functools import cache

from graphmill.passes import MatcherPass, PassBase, Step
from graphmill.passes.framework.registry import all_passes
from graphmill.passes.opsets import converters  # noqa: F401 - it fills the table
from graphmill.passes.opsets.conversion import CONVERTERS

_NO_REWRITERS = ("init-node-info", "reinfer-shapes", "validate")


@cache
def default_pipeline() -> set[type[PassBase]]:
    """With the rules that it holds switched off."""
    return {type(part) for part in Step.of("common-optimizations").passes()}


@cache
def rewriters() -> dict[str, list[str]]:
    """By family: every rule, the other passes of the default pipeline, and the opset converters."""
    families: dict[str, list[str]] = {}
    for kind in all_passes():
        name = kind.type_info.name
        is_rewriter = kind.parts is PassBase.parts and name not in _NO_REWRITERS
        if (is_rewriter and kind in default_pipeline()) or issubclass(kind, MatcherPass):
            family = kind.__module__.removeprefix("graphmill.passes.").partition(".")[0]
            families.setdefault(family, []).append(name)
    families["opsets"] = sorted({converter.name for converter in CONVERTERS.values()})
    return families
