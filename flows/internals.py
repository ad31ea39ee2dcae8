"""Every use of what Prefect does not promise to keep. Try these first when its pin moves."""

from typing import TYPE_CHECKING, Any, cast

from prefect import Flow
from prefect.client.schemas.objects import FlowRun, State
from prefect.events.worker import EventsWorker
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogHandler

if TYPE_CHECKING:
    from fastapi import FastAPI


def run_created_flow(flow: Flow[..., Any], run: FlowRun, **parameters: object) -> State[Any]:
    """Carry out a flow run that already exists on the server."""
    state = run_flow(flow, flow_run=run, parameters=parameters, return_type="state")
    return cast(State[Any], state)


def send_events() -> None:
    """Task states travel as events, which a thread sends. A crash would lose those still queued."""
    EventsWorker.instance().wait_until_empty()


def send_logs() -> None:
    """Only for the end of a process: it restarts Prefect's senders, and the old ones never go."""
    APILogHandler().flush()


def cron_ever_fires(cron: str) -> bool:
    from prefect._vendor.croniter.croniter import CroniterBadDateError, croniter

    try:
        croniter(cron).get_next()  # type: ignore[no-untyped-call]
    except CroniterBadDateError:
        return False
    return True


async def delete_old_runs() -> None:
    """In the server. Prefect does this hourly, but only in one that also serves the UI."""
    from prefect.server.database import provide_database_interface
    from prefect.server.services.db_vacuum import vacuum_old_flow_runs
    from prefect.settings import get_current_settings

    if "flow_runs" in get_current_settings().server.services.db_vacuum.enabled_vacuum_types:
        await vacuum_old_flow_runs(db=provide_database_interface())


def create_server_app(*, ui: bool) -> "FastAPI":
    from prefect.server.api.server import create_app
    from prefect.server.database.configurations import AioSqliteConfiguration

    # A deferred transaction that reads and then writes fails at once while another is writing,
    # and the client sleeps 2 s before it retries. BEGIN IMMEDIATE waits its turn instead.
    begin = AioSqliteConfiguration.begin_transaction

    def begin_immediate(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, True)

    AioSqliteConfiguration.begin_transaction = begin_immediate  # type: ignore[method-assign]
    return create_app(ephemeral=not ui)
