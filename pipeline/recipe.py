"""The passes of each stage, computed from the options."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from graphmill.passes import PassConfig, PassSpecError, Step, find_pass
from graphmill.passes.framework.composite import expand
from graphmill.passes.framework.steps import parse_steps
from graphmill.passes.opsets.versions import TARGETS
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


@lru_cache(maxsize=64)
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
    if options.passes is None:
        asked = [Step.of("common-optimizations", opset=options.opset)]
    else:
        asked = parse_steps(options.passes)
    # What is enabled but has no place in these passes runs after them.
    covered = {type(part) for step in asked for part in step.passes()}
    asked += [Step.of(name) for name in options.enable if find_pass(name) not in covered]
    steps = [part for step in asked for part in expand(step, config)]
    return Recipe(
        {
            "validate": (Step.of("validate"),),
            "optimize": _reaching(options.opset, steps),
        }
    )


def _reaching(opset: int | None, steps: list[Step]) -> tuple[Step, ...]:
    """The steps, between whichever of raising and lowering to this opset they do not do."""
    if opset is None:
        return tuple(steps)
    if opset not in TARGETS:
        raise UsageError(f"the opset is {opset}, but it should be {TARGETS[0]} to {TARGETS[-1]}")
    done = {
        part.type_info.name
        for step in steps
        for part in step.passes()
        if getattr(part, "opset", None) == opset and part.type_info.name not in step.disabled
    }
    first, last = (
        [] if name in done else [Step.of(name, opset=opset)]
        for name in ("raise-opset", "lower-opset")
    )
    return (*first, *steps, *last)
