"""Keeping the server's record of runs true when their processes cannot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from filelock import FileLock, Timeout
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from graphmill.flows.limits import read_all

_LEASED = "graphmill.leased"
_FINAL = [StateType.COMPLETED, StateType.FAILED, StateType.CRASHED, StateType.CANCELLED]
_IS_OPEN = {"type": {"any_": [kind for kind in StateType if kind not in _FINAL]}}
_HAS_BEGUN = {
    "type": {"any_": [kind for kind in StateType if kind not in (*_FINAL, StateType.SCHEDULED)]}
}
_KILLED = "The process of this run was killed."


@contextmanager
def lease(client: SyncPrefectClient, history: Path, run: UUID) -> Iterator[None]:
    """Hold a lock that shows this run to be alive. The system releases it if we are killed."""
    try:
        with FileLock(_lease_path(history, run)):
            client.update_flow_run_labels(run, {_LEASED: True})
            yield
    finally:
        _lease_path(history, run).unlink(missing_ok=True)


def close_abandoned_runs(history: Path) -> None:
    """Mark as crashed the runs on the private server whose process was killed."""
    with get_client(sync_client=True) as client:
        for run in _open_runs(client, parent_task_run_id={"is_null_": True}, state=_HAS_BEGUN):
            if not run.labels.get(_LEASED):
                continue
            with suppress(Timeout):
                with FileLock(_lease_path(history, run.id), blocking=False):
                    close_run(client, run.id, Crashed(message=_KILLED))
                _lease_path(history, run.id).unlink(missing_ok=True)


def close_runs_of(client: SyncPrefectClient, deployment: UUID) -> None:
    """Mark as crashed what has begun under a deployment that nobody else carries out."""
    for run in _open_runs(client, deployment_id={"any_": [deployment]}, state=_HAS_BEGUN):
        close_run(client, run.id, Crashed(message=_KILLED))


def close_run(client: SyncPrefectClient, zoo_run: UUID, state: State[Any]) -> None:
    """Give this state to the run and to its models, unless they have ended by themselves."""
    close_models(client, zoo_run, state)
    if _open_runs(client, id={"any_": [zoo_run]}):
        force_state(client, zoo_run, state)


def force_state(client: SyncPrefectClient, run: UUID, state: State[Any]) -> None:
    """A run that a user has deleted needs none."""
    with suppress(ObjectNotFound):
        client.set_flow_run_state(run, state.fresh_copy(), force=True)


def close_models(client: SyncPrefectClient, zoo_run: UUID, state: State[Any]) -> None:
    """Give this state to every model's flow run and task run that is still open."""
    models = {"parent_flow_run_id": {"any_": [zoo_run]}}
    for run in _open_runs(client, **models):
        force_state(client, run.id, state)
    for owners in (models, {"id": {"any_": [zoo_run]}}):
        for task in read_all(
            client.read_task_runs,
            flow_run_filter=FlowRunFilter.model_validate(owners),
            task_run_filter=TaskRunFilter.model_validate({"state": _IS_OPEN}),
        ):
            client.set_task_run_state(task.id, state.fresh_copy(), force=True)


def count_ended_tasks(client: SyncPrefectClient, zoo_run: UUID) -> int:
    """The task runs of a zoo's models whose end the server has recorded."""
    query = {
        "flow_runs": {"parent_flow_run_id": {"any_": [str(zoo_run)]}},
        "task_runs": {"state": {"type": {"any_": [kind.value for kind in _FINAL]}}},
    }
    return int(client.request("POST", "/task_runs/count", json=query).json())


def attempts(seconds: float) -> Iterator[None]:
    """For a loop that polls the server until this deadline."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(0.1)
        yield


def _open_runs(client: SyncPrefectClient, **conditions: object) -> list[FlowRun]:
    query = FlowRunFilter.model_validate({"state": _IS_OPEN, **conditions})
    return read_all(client.read_flow_runs, flow_run_filter=query)


def _lease_path(history: Path, run: UUID) -> Path:
    return history / "leases" / f"{run}.lock"
