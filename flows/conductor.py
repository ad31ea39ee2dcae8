"""The child process in which a run from the command line, the API or a schedule has its zoo flow.

Prefect is imported late, so that the workers can start first.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from graphmill.flows.configured import configured_api_url, without_credentials
from graphmill.flows.crew import Crew, check_before_work, current_crew, worker_modules
from graphmill.flows.limits import abridged
from graphmill.pipeline.child import report
from graphmill.pipeline.failures import one_line
from graphmill.pipeline.pool import Pool
from graphmill.pipeline.zoo import count_workers
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.results import ModelResult, ZooResult

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.objects import State


class _Relay:
    """A listener that has the parent call its own."""

    def started(self, name: str) -> None:
        report(("started", (name,)))

    def stepped(self, name: str, step: str) -> None:
        report(("stepped", (name, step)))

    def finished(self, result: ModelResult) -> None:
        report(("finished", (result,)))


def conduct(source: str, destination: str, options: Options, history: Path | None) -> ZooResult:
    """`history` is the private server's folder, or None if the server is the user's."""
    with Pool() as pool:
        # The flow plans for itself, but only once the server is up. By then its workers are ready.
        plan = make_plan(source, destination, options)
        workers = max(1, count_workers(plan.options, len(plan.stale)))
        pool.warm_up(workers, *worker_modules(plan.options))
        from graphmill.flows import zoo  # noqa: F401 - Prefect loads here while the workers load it.

        check_before_work(pool, plan)
        del plan  # A large zoo would be in memory twice.
        current_crew.set(Crew(pool, _Relay()))
        return _run_flow(history, source=source, destination=destination, options=options)


def conduct_due_run(run_id: UUID, source: str, destination: str, options: Options) -> ZooResult:
    """Carry out a run of a schedule. Whatever is wrong with it by now shows in that run."""
    from graphmill.flows.internals import run_created_flow, send_events, send_logs
    from graphmill.flows.zoo import zoo_flow

    current_crew.set(Crew(Pool(), None))
    with ExitStack() as stack:
        run = connect(stack).read_flow_run(run_id)
        state = run_created_flow(
            zoo_flow, run, source=source, destination=destination, options=options
        )
    send_events()
    send_logs()
    return _result_of(state)


def connect(stack: ExitStack) -> "SyncPrefectClient":
    from prefect.context import SyncClientContext

    try:
        return stack.enter_context(SyncClientContext.get_or_create()).client
    except RuntimeError as error:  # From its check of the server's version.
        raise unreachable(error.__cause__ or error) from None


def _run_flow(history: Path | None, **parameters: object) -> ZooResult:
    from httpx import HTTPError, InvalidURL
    from prefect.exceptions import ObjectNotFound

    from graphmill.flows.history import close_abandoned_runs, lease
    from graphmill.flows.internals import run_created_flow, send_logs
    from graphmill.flows.zoo import zoo_flow

    try:
        with ExitStack() as stack:
            client = connect(stack)
            shown = abridged(zoo_flow.serialize_parameters(parameters))
            run = client.create_flow_run(zoo_flow, parameters=shown)
            if history is not None:
                stack.enter_context(lease(client, history, run.id))
                close_abandoned_runs(history)
            state = run_created_flow(zoo_flow, run, **parameters)
            send_logs()
        return _result_of(state)
    except ObjectNotFound:
        raise UsageError("the run was deleted on the Prefect server; run again") from None
    except (HTTPError, InvalidURL) as error:
        if history is not None:
            raise
        raise unreachable(error) from None


def _result_of(state: "State[Any]") -> ZooResult:
    from graphmill.flows.zoo import ModelsFailed

    outcome = state.result(raise_on_failure=False) if state.data is not None else None
    if isinstance(outcome, ModelsFailed):
        return outcome.result
    if isinstance(outcome, ZooResult):
        return outcome
    if state.is_cancelled() or state.is_cancelling():
        raise KeyboardInterrupt
    if isinstance(outcome, BaseException):
        raise outcome
    raise UsageError(f"the Prefect server ended the run as {state.name}: {state.message}")


def describe_http_error(error: BaseException) -> str:
    # The text of an HTTP error repeats the address, with any password in it.
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason_phrase}"
    return one_line(str(error)) or type(error).__name__


def unreachable(error: BaseException) -> UsageError:
    url, cause = without_credentials(configured_api_url() or ""), describe_http_error(error)
    return UsageError(
        f"cannot reach the Prefect server at {url} ({cause}); start it, "
        "set PREFECT_API_URL to nothing for a private server, or use --direct"
    )
