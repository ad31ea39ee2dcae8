"""A run from its plan to its result, whoever builds the models."""

from collections.abc import Callable
from typing import NamedTuple

from graphmill.planning.conclusion import conclude
from graphmill.planning.plan import Plan
from graphmill.planning.remote.store import RemoteError
from graphmill.planning.results import ModelResult, ZooResult
from graphmill.planning.runs import read_run, restore_details
from graphmill.reports.zoo import reports_are_current, write_reports


class Outcome(NamedTuple):
    result: ZooResult
    previous: ZooResult | None
    """The run before it, if this one is over a zoo."""


def carry_out(
    plan: Plan, build: Callable[[Plan], list[ModelResult]], *, always_report: bool = False
) -> Outcome:
    """`build` returns a result for each stale job, and is not called if there is none."""
    built = build(plan) if plan.stale else []
    if not plan.is_zoo:
        return Outcome(conclude(plan, built, None), None)
    try:
        earlier = read_run(plan.destination)
    except RemoteError as error:  # A new record would forget the models that this run left out.
        result = conclude(plan, built, None, record_run=False)
        cause = f"{error.filename}: {error.strerror}"
        result.warnings.append(f"could not record or report the run: {cause}")
        return Outcome(result, None)
    previous = earlier.result if earlier else None
    result = conclude(plan, built, earlier)
    is_idle = not (always_report or built or result.pruned)
    if not (is_idle and reports_are_current(plan.destination, result, previous)):
        if previous:
            restore_details(plan.destination, previous, result.left_out)
        write_reports(plan.destination, result, previous, plan.options.history_days)
    return Outcome(result, previous)
