"""The flow of a whole zoo."""

from pathlib import Path

from prefect import flow, get_run_logger, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Crashed, Failed

from graphmill.flows.crew import WORKER_MODULES, Crew, check_before_work, current_crew
from graphmill.flows.dispatch import FlowDispatcher, RunCancelled
from graphmill.flows.environment import inherited_environment
from graphmill.flows.history import close_models
from graphmill.pipeline.pool import Pool
from graphmill.pipeline.run import carry_out
from graphmill.pipeline.zoo import count_workers
from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.results import ModelResult, Status, ZooResult

_RECORDING_SECONDS = 30
_RECORDING_SECONDS_WHEN_STOPPED = 3


def _run_name() -> str:
    parameters = runtime.flow_run.parameters
    return " to ".join(Path(str(parameters.get(end))).name for end in ("source", "destination"))


@flow(name="graphmill-zoo", flow_run_name=_run_name, retries=0, persist_result=False)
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
    places = (source, destination, options.cache_dir, options.calibration, options.samples)
    paths = [Path(place) for place in places if place and "://" not in str(place)]
    if runtime.deployment.id and not all(path.is_absolute() for path in paths):
        raise UsageError("a deployment's run may start in any folder, so give absolute paths")
    plan = make_plan(source, destination, options)
    get_run_logger().info("%d to build, %d settled", len(plan.stale), len(plan.settled))
    try:
        result = carry_out(plan, lambda plan: _build(plan.stale, plan.options))
    except (KeyboardInterrupt, RunCancelled):
        return _cancelled()

    models = result.models
    for model in result.failed:
        get_run_logger().error("%s: %s", model.name, model.reason)
    if result.failed:
        return Failed(message=f"{len(result.failed)} of {len(models)} models failed", data=result)
    skipped = sum(model.status is Status.UP_TO_DATE for model in models)
    return Completed(message=f"{len(plan.stale)} built, {skipped} up to date", data=result)


def _build(jobs: list[Job], options: Options) -> list[ModelResult]:
    context = FlowRunContext.get()
    assert context and context.flow_run and isinstance(context.client, SyncPrefectClient)
    client, zoo_run = context.client, context.flow_run.id
    crew = current_crew.get() or Crew(Pool(_worker_environment(client)), _Logbook())
    dispatcher = FlowDispatcher(crew, client, zoo_run)
    with crew.pool:
        crew.pool.warm_up(count_workers(options, len(jobs)), *WORKER_MODULES)
        check_before_work(crew.pool, options)
        try:
            results = dispatcher.run(jobs, options)
        except BaseException as error:
            # Prefect's own signals to stop are not Exceptions either.
            is_fault = isinstance(error, Exception) and not isinstance(error, RunCancelled)
            state = Crashed(message="The zoo's run failed.") if is_fault else _cancelled()
            dispatcher.abandon(state)
            dispatcher.wait_until_recorded(_RECORDING_SECONDS_WHEN_STOPPED)
            close_models(client, zoo_run, state)
            raise
    dispatcher.wait_until_recorded(_RECORDING_SECONDS)
    return results


def _cancelled() -> State[ZooResult]:
    return Cancelled(message="The run was cancelled.")


def _worker_environment(client: SyncPrefectClient) -> dict[str, str]:
    """The settings of this run, however they were made, and the server that it is on."""
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    return {**inherited_environment(), **settings, "PREFECT_API_URL": str(client.api_url)}


class _Logbook:
    """The listener of a run that nobody watches."""

    def started(self, name: str) -> None:
        get_run_logger().info("%s: started", name)

    def stepped(self, name: str, step: str) -> None:
        get_run_logger().debug("%s: %s", name, step)

    def finished(self, result: ModelResult) -> None:
        get_run_logger().info("%s: %s", result.name, result.status)
