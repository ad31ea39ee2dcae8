"""The flow of a whole zoo."""

from pathlib import Path

from prefect import flow, get_run_logger, runtime
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from graphmill.flows.artifacts import show_markdown
from graphmill.flows.crew import Crew, check_before_work, current_crew
from graphmill.flows.dispatch import RunCancelled, cancelled, dispatch, new_pool, warm_up
from graphmill.flows.pulse import Pulse
from graphmill.flows.shards.coordinator import Coordinator
from graphmill.pipeline.run import carry_out
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import Plan, make_plan
from graphmill.planning.results import ModelResult, Status, ZooResult
from graphmill.reports.zoo import markdown_summary

_NAMED_FAILURES = 3


class ModelsFailed(Exception):
    """What a failed run holds and raises. Prefect takes nothing but an exception there."""

    def __init__(self, result: ZooResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return _outcome(self.result)


def run_name(source: str, destination: str) -> str:
    return " to ".join(Path(end).name or end for end in (source, destination))


def _name_current_run() -> str:
    parameters = runtime.flow_run.parameters
    return run_name(str(parameters.get("source")), str(parameters.get("destination")))


@flow(name="graphmill-zoo", flow_run_name=_name_current_run, retries=0, persist_result=False)
def zoo_flow(
    source: str,
    destination: str,
    options: Options = Options(),  # noqa: B008 - It is frozen, and Prefect's form shows it.
) -> State[ZooResult]:
    """Optimize, verify and publish every model of a zoo that is not up to date.

    Args:
        source: A model, a folder of models, or a manifest.
        destination: The file or folder to write.
        options: How to optimize, verify and schedule the models.
    """
    try:
        with Pulse() as pulse:
            pulse.close_dead_predecessors(options.heartbeat_timeout)
            result = _run(source, destination, options, pulse)
    except (KeyboardInterrupt, RunCancelled):
        return cancelled()
    except UsageError as error:
        get_run_logger().error("%s", error)
        refusal: State[ZooResult] = Failed(message=str(error), data=error)
        return refusal
    _log_problems(result)
    if result.unexpected:
        failure: State[ZooResult] = Failed(message=_outcome(result), data=ModelsFailed(result))
        return failure
    return Completed(message=_outcome(result), data=result)


def _run(source: str, destination: str, options: Options, pulse: Pulse) -> ZooResult:
    places = (source, destination, options.cache_dir, options.calibration, options.samples)
    paths = [Path(place) for place in places if place and "://" not in str(place)]
    paths += options.custom_ops_library
    is_on_worker = runtime.deployment.id and current_crew.get() is None
    if is_on_worker and not all(path.is_absolute() for path in paths):
        raise UsageError("a deployment's run may start in any folder, so give absolute paths")
    plan = make_plan(source, destination, options)
    get_run_logger().info(
        "%d of %d models to build", len(plan.stale), len(plan.stale) + len(plan.settled)
    )
    result, previous = carry_out(plan, lambda plan: _build(plan, pulse), always_report=True)
    show_markdown(markdown_summary(result, previous), "Summary")
    return result


def _build(plan: Plan, pulse: Pulse) -> list[ModelResult]:
    crew = current_crew.get() or Crew(new_pool(), None)
    with crew.pool:
        if plan.options.shards:
            check_before_work(crew.pool, plan)
            return Coordinator(plan, crew, pulse).run()
        warm_up(crew.pool, len(plan.stale), plan.options)
        check_before_work(crew.pool, plan)
        return dispatch(plan.stale, plan.options, crew, will_report=plan.is_zoo)


def _log_problems(result: ZooResult) -> None:
    log = get_run_logger()
    for warning in result.warnings:
        log.warning("%s", warning)
    for model in result.failed:
        if model.known_failure is None:
            log.error("%s: %s", model.name, model.reason)
        else:
            log.warning("%s: %s (known: %s)", model.name, model.reason, model.known_failure)


def _outcome(result: ZooResult) -> str:
    """The state's message, which is also what an alert says."""
    if unexpected := result.unexpected:
        names = ", ".join(model.name for model in unexpected[:_NAMED_FAILURES])
        more = len(unexpected) - _NAMED_FAILURES
        names += f" and {more} more" if more > 0 else ""
        return f"{len(unexpected)} of {len(result.models)} models failed: {names}"
    known = len(result.failed)
    skipped = sum(model.status is Status.UP_TO_DATE for model in result.models)
    counts = f"{len(result.models) - skipped - known} built, {skipped} up to date"
    return f"{counts}, {known} failed as expected" if known else counts
