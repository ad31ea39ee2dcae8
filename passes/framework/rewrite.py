"""Groups of rules that run together, to their common fixed point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from graphmill.ir import Graph
from graphmill.passes.framework.base import ModelPass, PassBase
from graphmill.passes.framework.config import PassConfig
from graphmill.passes.framework.driver import Driver
from graphmill.passes.framework.errors import PassSpecError
from graphmill.passes.framework.matcher import MatcherPass
from graphmill.passes.framework.registry import find_pass, passes_in, register

_Member = TypeVar("_Member", bound=PassBase)


@register
class GraphRewrite(ModelPass):
    """Run the named rules together until none fires."""

    def __new__(cls, *args: Any, **options: Any) -> Any:
        self = super().__new__(cls)
        self._members = []
        return self

    _members: list[PassBase]
    rules: tuple[str, ...]
    """The names of rules, or of groups of them, in the order in which they are tried."""
    backward: bool = False
    """Whether the worklist starts at the outputs."""
    once: bool = False
    """Whether to stop after one sweep, as in a round that is repeated anyway if a rule fires."""

    def __init__(self, rules: tuple[str, ...] = (), backward: bool = False) -> None:
        self.rules, self.backward = rules, self.backward or backward
        for name in rules:
            self.add_matcher(find_pass(name))

    @staticmethod
    def of(matcher: PassBase) -> GraphRewrite:
        """The group in which a lone rule runs."""
        group = GraphRewrite()
        group._members.append(matcher)
        group.set_pass_config(matcher.get_pass_config())
        return group

    def add_matcher(
        self, cls: type[_Member], /, *args: Any, enabled: bool = True, **options: Any
    ) -> _Member:
        """Add a rule or a nested group. `enabled=False` disables it unless it is enabled."""
        if not issubclass(cls, MatcherPass | GraphRewrite):
            raise PassSpecError(f"{cls.type_info.name} is not a rule, so it cannot join a group")
        member: Any = cls(*args, **options)
        member.set_pass_config(self._config)
        if not enabled:
            self._config.disable_by_default(cls)
        self._members.append(member)
        return member  # type: ignore[no-any-return]

    def add_rules_in(self, *packages: str, late: bool = False) -> None:
        """Add the ordinary rules, or else the late ones, of these modules and those below them."""
        for cls in passes_in(*packages):
            if issubclass(cls, MatcherPass) and cls.late == late:
                self.add_matcher(cls, enabled=cls.enabled_by_default)

    def set_pass_config(self, config: PassConfig) -> None:
        config.add_disabled_passes(self._config)
        super().set_pass_config(config)
        for member in self._members:
            member.set_pass_config(config)

    def parts(self) -> list[PassBase]:
        return list(self._members)

    def run_on_model(self, model: Graph) -> bool:
        rules: Sequence[MatcherPass] = list(self._enabled_rules())
        for rule in rules:
            rule.context = self.context
        return bool(rules) and Driver(rules, self.context, self.backward).run(model, once=self.once)

    def postconditions(self, model: Graph) -> None:
        super().postconditions(model)
        for rule in self._enabled_rules():
            if type(rule).postconditions is not PassBase.postconditions:
                rule.postconditions(model)

    def _enabled_rules(self) -> Iterator[MatcherPass]:
        for member in self._members:
            if self._config.is_disabled(type(member)):
                continue
            if isinstance(member, GraphRewrite):
                yield from member._enabled_rules()
            elif isinstance(member, MatcherPass):
                yield member


class BackwardGraphRewrite(GraphRewrite):
    """A group whose worklist starts at the outputs."""

    backward = True
