"""The deployment through which a schedule exists on the server."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from pydantic import ValidationError

import graphmill
from graphmill.flows.history import close_abandoned_runs
from graphmill.flows.internals import cron_ever_fires
from graphmill.flows.limits import PARAMETER_BYTES, fits, read_all
from graphmill.flows.timetable import Timetable, lock_path
from graphmill.flows.zoo import zoo_flow
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options

_TAG = "graphmill-schedule"
_SELECTING = ("only", "exclude", "force", "failed")
"""The options that a run may change. Whoever reaches the UI must not choose what is written."""


def check_cron(cron: str) -> None:
    """Raises UsageError."""
    advice = 'give minute, hour, day, month and weekday, such as "0 2 * * *"'
    # Prefect would take a sixth field for the seconds, which other dialects put first.
    if (fields := len(cron.split())) != 5 and not cron.startswith("@"):
        raise UsageError(f'--cron "{cron}" has {fields} fields and not 5; {advice}')
    try:
        CronSchedule(cron=cron)
    except ValidationError:
        raise UsageError(f'--cron "{cron}" is not a valid cron line; {advice}') from None
    if not cron_ever_fires(cron):
        raise UsageError(f'--cron "{cron}" names a day that never comes')


def deploy(client: SyncPrefectClient, timetable: Timetable) -> UUID:
    """Replaces what an earlier schedule for this destination has left, and keeps its runs."""
    parameters = {
        "source": timetable.source,
        "destination": timetable.destination,
        "options": timetable.options.model_dump(mode="json", exclude_defaults=True),
    }
    if not fits(parameters):
        raise UsageError(
            f"a schedule's options can take at most {PARAMETER_BYTES // 1024} KiB; "
            "move the long lists into a manifest"
        )
    with suppress(ObjectNotFound):
        withdraw(client, client.read_deployment_by_name(f"{zoo_flow.name}/{timetable.name}").id)
    cron = CronSchedule(cron=timetable.cron, timezone=timetable.timezone)
    return client.create_deployment(
        client.create_flow(zoo_flow),
        timetable.name,
        version=graphmill.__version__,
        description="Runs for as long as `graphmill schedule` does. A custom run may change these "
        f"options and nothing else: {', '.join(f'`{name}`' for name in _SELECTING)}.",
        tags=[_TAG],
        entrypoint="graphmill.flows.zoo_flow",
        schedules=[DeploymentScheduleCreate(schedule=cron, active=True)],
        paused=False,
        parameters=parameters,
        parameter_openapi_schema=zoo_flow.parameters.model_dump_for_openapi(),
        enforce_parameter_schema=False,
    )


def options_of_run(timetable: Timetable, parameters: dict[str, Any]) -> Options:
    """The schedule's, with what a run from the UI may change. Raises UsageError."""
    own = timetable.options
    try:
        asked = Options.model_validate(parameters.get("options") or {})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise UsageError(
            f"{'.'.join(map(str, ('options', *error['loc'])))}: {error['msg']}"
        ) from None
    changed = {
        name: value
        for name, value in asked
        if name in asked.model_fields_set and value != getattr(own, name)
    }
    ends = [
        end for end in ("source", "destination") if parameters.get(end) != getattr(timetable, end)
    ]
    if refused := [name for name in (*ends, *changed) if name not in _SELECTING]:
        raise UsageError(
            f"a run of a schedule cannot change {', '.join(refused)}, "
            f"only {', '.join(_SELECTING)}; restart graphmill schedule with other arguments"
        )
    return own.model_copy(update=changed)


def withdraw(client: SyncPrefectClient, deployment: UUID) -> None:
    """Remove the schedule and the runs that wait, which nobody is going to carry out."""
    for schedule in client.read_deployment_schedules(deployment):
        client.delete_deployment_schedule(deployment, schedule.id)
    waiting = _runs_of(deployment, state={"type": {"any_": ["SCHEDULED"]}})
    while runs := client.read_flow_runs(flow_run_filter=waiting):
        for run in runs:
            with suppress(ObjectNotFound):  # The server removes a schedule's runs too.
                client.delete_flow_run(run.id)


def tidy_history(history: Path) -> None:
    """Clear the private server of what killed runs and ended schedules have left."""
    close_abandoned_runs(history)
    ours = DeploymentFilter.model_validate({"tags": {"all_": [_TAG]}})
    with get_client(sync_client=True) as client:
        for deployment in read_all(client.read_deployments, deployment_filter=ours):
            lock = FileLock(lock_path(history, deployment.name), blocking=False)
            with suppress(Timeout, ObjectNotFound), lock:
                withdraw(client, deployment.id)
                if not client.read_flow_runs(flow_run_filter=_runs_of(deployment.id), limit=1):
                    client.delete_deployment(deployment.id)


def _runs_of(deployment: UUID, **conditions: object) -> FlowRunFilter:
    return FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment]}, **conditions})
