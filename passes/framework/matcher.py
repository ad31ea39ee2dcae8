"""Rules: a pattern, and what replaces it."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from graphmill.ir import Const, Node, Value
from graphmill.passes.framework.base import PassBase
from graphmill.passes.framework.match import Decline, Match
from graphmill.passes.framework.registry import register
from graphmill.passes.patterns.language import Binding, Capture, Captured, Named, Pattern

Replacement: TypeAlias = Value | Sequence[Value | None]
"""For the root's first output, or for each. Outputs without one must be unused."""


class MatcherPass(PassBase):
    """A rule. Most are written with `@rule`."""

    pattern: Pattern
    proves_shape: ClassVar[bool] = False
    """The rule knows that its result keeps the shape, where inference finds other symbols."""
    late: ClassVar[bool] = False
    """The rule would hide patterns from others, so the default pipeline runs it after them."""
    may_grow: ClassVar[bool] = False
    """Its constants do not draw on the growth budget, since whoever runs it has asked for them."""

    def misfit(self, binding: Binding) -> str:
        """Why the captures are not of the kinds that `rewrite` takes, if they are not."""
        return ""

    def rewrite(self, match: Match) -> Replacement | Decline:
        raise NotImplementedError


@dataclass(frozen=True)
class Signature:
    """What a rule's function asks for, by its type hints."""

    captures: dict[str, tuple[type, ...]]
    options: dict[str, inspect.Parameter]

    @staticmethod
    def of(function: Callable[..., object], pattern: Pattern) -> Signature:
        names = {part.name for part in pattern.walk() if isinstance(part, Capture | Named)}
        hints = typing.get_type_hints(function)
        signature = Signature({}, {})
        for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
            hint = hints.get(name, Value)
            kinds = typing.get_args(hint) or (hint,)
            if parameter.kind is parameter.KEYWORD_ONLY:
                signature.options[name] = parameter.replace(annotation=hint)
            elif name not in names:
                raise TypeError(f'{function.__name__}: the pattern captures no "{name}"')
            elif not set(kinds) <= {Value, Const, Node, types.NoneType}:
                raise TypeError(f'{function.__name__}: "{name}" must be a Value, Const or Node')
            else:
                signature.captures[name] = kinds
        return signature


class FunctionRule(MatcherPass):
    """The base of the classes that `@rule` makes."""

    function: ClassVar[Callable[..., Replacement | Decline]]
    signature: ClassVar[Signature]

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - self.signature.options.keys():
            raise TypeError(f'{self.name} has no option "{name}"')
        self.options = options

    def misfit(self, binding: Binding) -> str:
        for name, kinds in self.signature.captures.items():
            item = _as_asked(binding.captures.get(name), kinds)
            if not isinstance(item, kinds):
                return f"{name} is missing" if item is None else f"{name} is not a constant"
        return ""

    def rewrite(self, match: Match) -> Replacement | Decline:
        captures = [
            _as_asked(match[name], kinds) for name, kinds in self.signature.captures.items()
        ]
        return type(self).function(match, *captures, **self.options)


def _as_asked(item: Captured, kinds: tuple[type, ...]) -> Captured:
    return item.output if isinstance(item, Node) and Node not in kinds else item


def rule(
    pattern: Pattern,
    *,
    enabled: bool = True,
    proves_shape: bool = False,
    late: bool = False,
    may_grow: bool = False,
    undoes: tuple[str, ...] = (),
) -> Callable[[Callable[..., Replacement | Decline]], type[MatcherPass]]:
    """Make a registered MatcherPass of a function, whose docstring is its entry in the reference.

    The function takes the Match, then captures by name, each constrained by its type hint.
    Keyword-only parameters are the rule's options. `enabled=False` leaves it off by default.
    """

    def decorate(function: Callable[..., Replacement | Decline]) -> type[MatcherPass]:
        if not pattern.roots():
            raise TypeError(f"{function.__name__}: each alternative must start with an operator")
        members = {
            "__doc__": function.__doc__,
            "__module__": function.__module__,
            "__qualname__": function.__qualname__,
            "pattern": pattern,
            "function": staticmethod(function),
            "signature": Signature.of(function, pattern),
            "enabled_by_default": enabled,
            "proves_shape": proves_shape,
            "late": late,
            "may_grow": may_grow,
            "undoes": undoes,
        }
        return register(type(function.__name__, (FunctionRule,), members))

    return decorate
