"""A run from its plan to its result, whoever builds the models."""

from collections.abc import Callable

from graphmill.planning.conclusion import conclude
from graphmill.planning.plan import Plan
from graphmill.planning.results import ModelResult, ZooResult


def carry_out(plan: Plan, build: Callable[[Plan], list[ModelResult]]) -> ZooResult:
    """`build` returns a result for each stale job, and is not called if there is none."""
    return conclude(plan, build(plan) if plan.stale else [])
