"""Which higher opset would have let more rules fire."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphmill.passes import find_pass
from graphmill.runtime.kernels import has_operator

_NEED = "needs opset "


def better_opset(
    declines: Iterable[Mapping[str, Iterable[str]]], operators: Iterable[str]
) -> int | None:
    """The highest opset that a default rule declined for, and that these operators can reach."""
    needs = {
        int(version)
        for declined in declines
        for rule, reasons in declined.items()
        for reason in reasons
        if (version := reason.removeprefix(_NEED)).isdigit() and find_pass(rule).enabled_by_default
    }
    standard = [op for op in operators if "::" not in op]
    reachable = (need for need in needs if all(has_operator(op, need) for op in standard))
    return max(reachable, default=None)
