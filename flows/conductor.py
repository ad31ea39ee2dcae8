"""The child process in which a run from the command line or the API has its zoo flow."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.flows.configured import configured_api_url, without_credentials
from graphmill.flows.crew import WORKER_MODULES, Crew, check_before_work, current_crew
from graphmill.pipeline.child import report
from graphmill.pipeline.failures import one_line
from graphmill.pipeline.pool import Pool
from graphmill.pipeline.zoo import count_workers
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.results import ModelResult, ZooResult

if TYPE_CHECKING:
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
        stale = make_plan(source, destination, options).stale
        pool.warm_up(max(1, count_workers(options, len(stale))), *WORKER_MODULES)
        from graphmill.flows import zoo  # noqa: F401 - Prefect loads here while the workers load it.

        check_before_work(pool, options)
        current_crew.set(Crew(pool, _Relay()))
        return _run_flow(history, source=source, destination=destination, options=options)


def _run_flow(history: Path | None, **parameters: object) -> ZooResult:
    from httpx import HTTPError, InvalidURL
    from prefect.context import SyncClientContext

    from graphmill.flows.history import close_abandoned_runs, lease
    from graphmill.flows.internals import run_created_flow, send_logs
    from graphmill.flows.zoo import zoo_flow

    try:
        with ExitStack() as stack:
            try:
                client = stack.enter_context(SyncClientContext.get_or_create()).client
            except RuntimeError as error:  # From its check of the server's version.
                raise _unreachable(error.__cause__ or error) from None
            shown = zoo_flow.serialize_parameters(parameters)
            run = client.create_flow_run(zoo_flow, parameters=shown)
            if history is not None:
                stack.enter_context(lease(client, history, run.id))
                close_abandoned_runs(history)
            state = run_created_flow(zoo_flow, run, **parameters)
            send_logs()
        return _result_of(state)
    except (HTTPError, InvalidURL) as error:
        if history is not None:
            raise
        raise _unreachable(error) from None


def _result_of(state: "State[Any]") -> ZooResult:
    outcome = state.result(raise_on_failure=False) if state.data is not None else None
    if isinstance(outcome, ZooResult):
        return outcome
    if state.is_cancelled() or state.is_cancelling():
        raise KeyboardInterrupt
    if isinstance(outcome, BaseException):
        raise outcome
    raise UsageError(f"the Prefect server ended the run as {state.name}: {state.message}")


def _unreachable(error: BaseException) -> UsageError:
    url = without_credentials(configured_api_url() or "")
    # The text of an HTTP error repeats the address, with any password in it.
    response = getattr(error, "response", None)
    cause = one_line(str(error)) or type(error).__name__
    if response is not None:
        cause = f"HTTP {response.status_code} {response.reason_phrase}"
    return UsageError(
        f"cannot reach the Prefect server at {url} ({cause}); start it, "
        "set PREFECT_API_URL to nothing for a private server, or use --direct"
    )
