"""Optimizing files."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from graphmill.pipeline.run import carry_out
from graphmill.planning.manifest import is_manifest
from graphmill.planning.options import Options, override
from graphmill.planning.plan import Plan, absolute_ends, make_plan
from graphmill.planning.results import Listener, ModelResult, ZooResult

AnyPath = str | os.PathLike[str]


def optimize(
    source: AnyPath, destination: AnyPath, options: Options | None = None, **overrides: object
) -> ZooResult:
    """Optimize a model, a folder or a manifest, as `graphmill optimize` does, and print nothing.

    Keywords override fields of `options`. A model that fails is listed in the result's `failed`.
    Raises UsageError if the request itself is wrong.
    """
    options = override(options, overrides, over_manifest=is_manifest(source))
    return run_zoo(source, destination, options, lambda _: nullcontext(_Silent()))


def run_zoo(
    source: AnyPath,
    destination: AnyPath,
    options: Options,
    follow: Callable[[Plan], AbstractContextManager[Listener]],
    *,
    verbose: bool = False,
) -> ZooResult:
    """`follow` is called only if there is something to build."""
    source, destination = absolute_ends(source, destination)
    plan = make_plan(source, destination, options)
    if plan.stale and not options.direct:
        from graphmill.flows.launch import run_with_prefect

        with follow(plan) as listener:
            days = plan.options.history_days
            result = run_with_prefect(
                source, destination, options, listener, verbose=verbose, days=days
            )
        return result.model_copy(update={"seconds": time.perf_counter() - plan.clock})

    def build(plan: Plan) -> list[ModelResult]:
        from graphmill.pipeline.zoo import run_direct

        with follow(plan) as listener:
            return run_direct(plan, plan.options, listener)

    return carry_out(plan, build).result


def rehearse(source: str, destination: str, options: Options) -> Plan:
    """The plan of a run, checked as the run would check it. The destination stays as it is."""
    plan = make_plan(source, destination, options, dry=True)
    if plan.stale:
        from graphmill.pipeline.pool import Pool
        from graphmill.pipeline.zoo import check_in_worker

        with Pool() as pool:
            check_in_worker(pool, plan)
    return plan


class _Silent:
    def started(self, name: str) -> None:
        pass

    def stepped(self, name: str, step: str) -> None:
        pass

    def finished(self, result: ModelResult) -> None:
        pass
