"""The passes of each stage, computed from the options."""

from __future__ import annotations

from dataclasses import dataclass

from graphmill.passes import PassConfig, PassSpecError, Step, find_pass
from graphmill.passes.framework.composite import expand
from graphmill.passes.framework.steps import parse_steps
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.runtime.relation import Chain, Relation


@dataclass(frozen=True)
class Recipe:
    stages: dict[str, tuple[Step, ...]]
    """In the order in which they run."""

    def relation(self) -> Relation:
        """How the result of all stages stands for the source."""
        steps = [step for stage in self.stages.values() for step in stage]
        return Chain([relation for step in steps for relation in step.relations()])


def make_recipe(options: Options) -> Recipe:
    try:
        return _make_recipe(options)
    except PassSpecError as error:
        raise UsageError(str(error)) from None


def _make_recipe(options: Options) -> Recipe:
    config = PassConfig()
    config.enable(*options.enable)
    if both := [name for name in options.disable if config.is_enabled(name)]:
        raise UsageError(f'"{both[0]}" is both enabled and disabled')
    config.disable(*options.disable)
    asked = parse_steps("common-optimizations" if options.passes is None else options.passes)
    # What is enabled but has no place in these passes runs after them.
    covered = {type(part) for step in asked for part in step.passes()}
    asked += [Step.of(name) for name in options.enable if find_pass(name) not in covered]
    return Recipe(
        {
            "validate": (Step.of("validate"),),
            "optimize": tuple(part for step in asked for part in expand(step, config)),
        }
    )
