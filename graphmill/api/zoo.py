"""Optimizing files."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options, override
from graphmill.planning.plan import Plan, make_plan, output_name
from graphmill.planning.results import Listener, ModelResult, ZooResult

AnyPath = str | os.PathLike[str]


def optimize(
    source: AnyPath, destination: AnyPath, options: Options | None = None, **overrides: object
) -> ZooResult:
    """Optimize a model or a folder of models, as `graphmill optimize` does, and print nothing.

    Keywords override fields of `options`. A model that fails is listed in the result's `failed`.
    Raises UsageError if the request itself is wrong.
    """
    return run_zoo(
        source, destination, override(options, overrides), lambda _: nullcontext(_Silent())
    )


def run_zoo(
    source: AnyPath,
    destination: AnyPath,
    options: Options,
    follow: Callable[[Plan], AbstractContextManager[Listener]],
    *,
    verbose: bool = False,
) -> ZooResult:
    """`follow` is called only if there is something to build."""
    start = time.perf_counter()
    source, destination = _paths(os.fspath(source), os.fspath(destination))
    plan = make_plan(source, destination, options)
    models = plan.settled
    if plan.stale:
        with follow(plan) as listener:
            if options.direct:
                from graphmill.pipeline.zoo import run_direct

                built = run_direct(plan, options, listener)
            else:
                from graphmill.flows.launch import run_with_prefect

                built = run_with_prefect(
                    source, destination, options, listener, verbose=verbose
                ).models
        models = list({model.name: model for model in (*models, *built)}.values())
    return ZooResult(
        models=sorted(models, key=lambda model: model.name), seconds=time.perf_counter() - start
    )


def _paths(source: str, destination: str) -> tuple[Path, Path]:
    # An unset shell variable would otherwise mean the current folder.
    if not source or not destination:
        raise UsageError(f"the {'destination' if source else 'source'} is an empty string")
    if destination.endswith(("/", os.sep)) and os.path.isfile(source):  # noqa: PTH113
        return Path(source).absolute(), Path(destination, output_name(Path(source))).absolute()
    return Path(source).absolute(), Path(destination).absolute()


class _Silent:
    def started(self, name: str) -> None:
        pass

    def stepped(self, name: str, step: str) -> None:
        pass

    def finished(self, result: ModelResult) -> None:
        pass
