"""Telling a dead run from a busy one. If a machine dies, Prefect leaves its runs Running.

A live run touches its row on the server every few seconds. Only the server's clock is read, so
the machines need not agree on the time.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self
from uuid import UUID

from httpx import HTTPError
from prefect import runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from graphmill.flows.artifacts import current_run
from graphmill.flows.history import close_run
from graphmill.flows.limits import read_all

BEAT_SECONDS = 4
_LABEL = "graphmill.pulse"
_BEGUN = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


class Pulse:
    """That of the current flow run. `after_beat` is called in the pulse's own thread."""

    now: datetime
    """The server's time at the last beat."""

    def __init__(self, after_beat: Callable[["Pulse"], object] = lambda _: None) -> None:
        self._client, self._run = current_run()
        self._after_beat = after_beat
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._unbroken_since = datetime.min.replace(tzinfo=UTC)

    def __enter__(self) -> Self:
        self.now = self._touch()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(BEAT_SECONDS)

    def misses(self, run: FlowRun, seconds: float) -> bool:
        """Whether another run has been silent for this long, while the server could be reached."""
        return (self.now - max(last_sign(run), self._unbroken_since)).total_seconds() > seconds

    def close_dead_predecessors(self, seconds: float) -> None:
        """Earlier runs of this run's deployment, whose deaths nobody has noticed."""
        if not (deployment := runtime.deployment.id):
            return
        for run in _begun_runs(self._client, deployment_id={"any_": [deployment]}):
            if run.labels.get(_LABEL) and self.misses(run, seconds):
                close_with_shards(self._client, run.id, Crashed(message=silent_for(seconds)))

    def _keep_beating(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            with suppress(HTTPError, ObjectNotFound):
                now = self._touch()
                # The server may have been down, and then nobody else could reach it either.
                if now - self.now > timedelta(seconds=3 * BEAT_SECONDS):
                    self._unbroken_since = now
                self.now = now
                self._after_beat(self)

    def _touch(self) -> datetime:
        self._client.update_flow_run_labels(self._run, {_LABEL: True})
        return last_sign(self._client.read_flow_run(self._run))


def last_sign(run: FlowRun) -> datetime:
    assert run.updated is not None
    return run.updated


def silent_for(seconds: float) -> str:
    return f"its machine gave no sign of life for {seconds:g} s"


def close_with_shards(client: SyncPrefectClient, zoo_run: UUID, state: State[Any]) -> None:
    for child in _begun_runs(client, parent_flow_run_id={"any_": [zoo_run]}):
        close_run(client, child.id, state)
    close_run(client, zoo_run, state)


def _begun_runs(client: SyncPrefectClient, **conditions: object) -> list[FlowRun]:
    query = FlowRunFilter.model_validate({"state": _BEGUN, **conditions})
    return read_all(client.read_flow_runs, flow_run_filter=query)
