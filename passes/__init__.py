"""The pass framework and the pattern language. The passes lie in the folders below, by subject."""

from typing import Any

from graphmill.passes.framework.base import ModelPass, PassBase, PassProperty, TypeInfo
from graphmill.passes.framework.composite import Composite, FixedPoint
from graphmill.passes.framework.config import PassConfig
from graphmill.passes.framework.context import PassContext
from graphmill.passes.framework.errors import (
    PassRefused,
    PassSpecError,
    PostconditionError,
    RuleError,
)
from graphmill.passes.framework.manager import Manager
from graphmill.passes.framework.match import Decline, Match
from graphmill.passes.framework.matcher import MatcherPass, rule
from graphmill.passes.framework.registry import find_pass, register
from graphmill.passes.framework.rewrite import BackwardGraphRewrite, GraphRewrite
from graphmill.passes.framework.steps import Step
from graphmill.passes.patterns.language import Pattern, op, p
from graphmill.runtime.recording import Run
from graphmill.runtime.relation import Relation

__all__ = [
    "BackwardGraphRewrite",
    "Composite",
    "Decline",
    "FixedPoint",
    "GraphRewrite",
    "Manager",
    "Match",
    "MatcherPass",
    "ModelPass",
    "PassBase",
    "PassConfig",
    "PassContext",
    "PassProperty",
    "PassRefused",
    "PassSpecError",
    "Pattern",
    "PostconditionError",
    "Relation",
    "RuleError",
    "Run",
    "Step",
    "TypeInfo",
    "find_pass",
    "op",
    "p",
    "register",
    "rule",
]


def __getattr__(name: str) -> Any:
    """Every registered pass can be imported from here by its class's name."""
    if name[0].isupper():
        try:
            return find_pass(name)
        except PassSpecError:
            pass
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
