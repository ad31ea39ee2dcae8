"""Passes that are a list of other passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from graphmill.ir import Graph
from graphmill.passes.framework.base import ModelPass, PassBase
from graphmill.passes.framework.config import PassConfig
from graphmill.passes.framework.manager import Manager
from graphmill.passes.framework.registry import register
from graphmill.passes.framework.steps import Step


class Composite(ModelPass):
    """Runs its steps in order. A pipeline runs them one by one instead, to the same effect."""

    def steps(self) -> Sequence[Step]:
        raise NotImplementedError

    def parts(self) -> list[PassBase]:
        return [step.instance() for step in self.steps()]

    def needs_ledger(self) -> bool:
        return any(step.needs_ledger() for step in self.steps())

    def run_on_model(self, model: Graph) -> bool:
        return self._manager(self.steps()).run_passes(model, self.context)

    def _manager(self, steps: Sequence[Step]) -> Manager:
        manager = Manager(self.get_pass_config())
        manager.set_per_pass_validation(False)
        for step in steps:
            step.register(manager, enabled=step.kind.enabled_by_default)
        return manager


@register
@dataclass(kw_only=True)
class FixedPoint(Composite):
    """Repeat passes until none of them changes anything."""

    passes: tuple[Step, ...]
    """The passes of one round."""
    rounds: int = 10
    """The most rounds."""
    when: tuple[Step, ...] = ()
    """Passes that start each round. If they change nothing in the first, that is the last."""

    def steps(self) -> Sequence[Step]:
        return self.when + self.passes

    def run_on_model(self, model: Graph) -> bool:
        steps = self.steps()
        managers = (self._manager([step]) for step in steps)  # Often `when` alone is needed.
        changed, idle = False, 0
        for manager in islice(cycle(managers), self.rounds * len(steps)):
            if manager.run_passes(model, self.context):
                changed, idle = True, 0
            elif (idle := idle + 1) == len(steps) or (idle == len(self.when) and not changed):
                break
        return changed


def expand(step: Step, config: PassConfig) -> Iterator[Step]:
    """The steps that a pipeline runs for this one, each as a task.

    A task has a fixed cost, so only the first round of a fixed point is a step for each pass.
    """
    if config.is_disabled(step.kind):
        return
    current = step.instance()
    if not isinstance(current, Composite) or (isinstance(current, FixedPoint) and current.when):
        yield step.configured(config)
        return
    for part in current.steps():
        if part.kind.enabled_by_default or config.is_enabled(part.kind):
            yield from expand(part.model_copy(update={"checked": False}), config)
    if isinstance(current, FixedPoint) and current.rounds > 1:
        options = step.options | {"rounds": current.rounds - 1}
        yield step.model_copy(update={"options": options}).configured(config)
