"""The table of inference rules, and what they all share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from graphmill.ir.types import Type

Rule: TypeAlias = Callable[..., Type | Sequence[Type]]
"""Takes the node and its inputs' types (UNKNOWN if left out), and gives its outputs' types."""

RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)


class Impossible(ValueError):
    """The node fails whenever it runs, which is legal in a branch that is never taken."""


def infers(*ops: str) -> Callable[[_R], _R]:
    """Register a rule. Each argument holds operators' names, separated by spaces."""

    def register(rule: _R) -> _R:
        RULES.update(dict.fromkeys(" ".join(ops).split(), rule))
        return rule

    return register


def axis_in(rank: int, axis: int) -> int:
    """The axis, counted from the front."""
    if not -rank <= axis < rank:
        raise Impossible
    return axis % rank


def axes_in(rank: int, axes: Iterable[int]) -> list[int]:
    return [axis_in(rank, axis) for axis in axes]
