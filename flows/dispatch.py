"""Handing models to workers as subflow runs."""

import time
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Task, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, Failed, Pending

from graphmill.flows.crew import Crew
from graphmill.flows.history import attempts, count_ended_tasks
from graphmill.flows.model import TaskNews, model_flow, run_in_worker
from graphmill.pipeline.zoo import Dispatcher
from graphmill.planning.job import Job

_POLL_SECONDS = 2
_LINK = Task(fn=lambda: None, name="model")
"""Prefect ties a subflow run to its parent through a task run."""


class RunCancelled(Exception):
    """Someone has cancelled the zoo's run through the server."""


class FlowDispatcher(Dispatcher):
    """Creates each model's flow run itself, so that it can close it whatever the worker does."""

    shares_passes = True

    def __init__(self, crew: Crew, client: SyncPrefectClient, zoo_run: UUID) -> None:
        super().__init__(crew.pool, crew.listener)
        self._client = client
        self._zoo_run = zoo_run
        self._attempt = f"{time.time_ns():x}"  # A retried zoo run needs new links.
        self._flow_runs: dict[str, UUID] = {}
        self._open_tasks: dict[str, UUID] = {}
        self._orphans: dict[UUID, State[Any]] = {}
        """Task runs of dead workers. Each is closed once the server has heard of it."""
        self._tasks = 0
        self._last_poll = time.monotonic()

    def submit(self, job: Job, threads: int) -> None:
        link = self._client.create_task_run(
            _LINK, self._zoo_run, f"{self._attempt}/{job.name}", name=job.name, state=Pending()
        )
        # Thousands of samples would pass the server's limit on parameters.
        shown = {
            "job": job.model_dump(mode="json", exclude={"samples", "calibration", "remote"}),
            "threads": threads,
        }
        run = self._client.create_flow_run(
            model_flow, parameters=shown, name=job.name, parent_task_run_id=link.id
        )
        self._flow_runs[job.name] = run.id
        self.pool.submit(job.name, run_in_worker, job, threads, run, timeout=job.options.timeout)

    def heard(self, job: Job, news: object) -> None:
        assert isinstance(news, TaskNews)
        if news.is_open:
            self._open_tasks[job.name] = news.task_run
        else:
            self._open_tasks.pop(job.name, None)
            self._tasks += 1

    def lost(self, job: Job, reason: str, *, timed_out: bool) -> None:
        state: State[None] = (
            Failed(name="TimedOut", message=reason) if timed_out else Crashed(message=reason)
        )
        self._client.set_flow_run_state(self._flow_runs[job.name], state, force=True)
        self._orphan_task(job.name, state)

    def tick(self) -> None:
        if time.monotonic() - self._last_poll < _POLL_SECONDS:
            return
        self._last_poll = time.monotonic()
        self._close_orphans()
        state = self._client.read_flow_run(self._zoo_run).state
        if state is not None and (state.is_cancelling() or state.is_cancelled()):
            raise RunCancelled

    def abandon(self, state: State[Any]) -> None:
        """The workers have been killed: their open task runs are to end in this state."""
        for name in list(self._open_tasks):
            self._orphan_task(name, state)

    def wait_until_recorded(self, seconds: float) -> None:
        """The server writes task runs in batches, and a private one ends with the run."""
        for _ in attempts(seconds):
            self._close_orphans()
            if not self._orphans and count_ended_tasks(self._client, self._zoo_run) >= self._tasks:
                return
        get_run_logger().warning("The server has not yet recorded every task run.")

    def _orphan_task(self, name: str, state: State[Any]) -> None:
        if task_run := self._open_tasks.pop(name, None):
            self._orphans[task_run] = state
            self._tasks += 1

    def _close_orphans(self) -> None:
        for task_run, state in list(self._orphans.items()):
            with suppress(ObjectNotFound):
                self._client.read_task_run(task_run)
                self._client.set_task_run_state(task_run, state.fresh_copy(), force=True)
                del self._orphans[task_run]
