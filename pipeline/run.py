"""A run from its plan to its result, whoever builds the models."""

import time
from collections.abc import Callable

from graphmill.planning.plan import Plan
from graphmill.planning.results import ModelResult, ZooResult


def carry_out(plan: Plan, build: Callable[[Plan], list[ModelResult]]) -> ZooResult:
    """`build` returns a result for each stale job, and is not called if there is none."""
    built = build(plan) if plan.stale else []
    models = sorted([*plan.settled, *built], key=lambda model: model.name)
    return ZooResult(models=models, started=plan.started, seconds=time.perf_counter() - plan.clock)
