"""Handing models to workers as subflow runs."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from httpx import HTTPStatusError
from prefect import Task, get_run_logger
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed, Failed, Pending

from graphmill.flows.artifacts import Progress, current_run
from graphmill.flows.crew import Crew, worker_modules
from graphmill.flows.environment import inherited_environment
from graphmill.flows.history import attempts, close_models, count_ended_tasks, force_state
from graphmill.flows.internals import send_logs
from graphmill.flows.limits import abridged
from graphmill.flows.model import TaskNews, model_flow, run_in_worker
from graphmill.pipeline.pool import Pool
from graphmill.pipeline.zoo import Dispatcher, count_workers
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.results import Listener, ModelResult

_FLUSH_SECONDS = 10
_POLL_SECONDS = 2
_RECORDING_SECONDS = 30
_RECORDING_SECONDS_WHEN_STOPPED = 3
_TASKS_PER_MILESTONE = 500
_OPEN_MILESTONES = 2
_LINK = Task(fn=lambda: None, name="model")
"""Prefect ties a subflow run to its parent through a task run."""


class RunCancelled(Exception):
    """Someone has cancelled the zoo's run through the server."""


def cancelled() -> State[Any]:
    return Cancelled(message="The run was cancelled.")


def stop_if_ended() -> None:
    """Raises RunCancelled, also if the current run has been deleted or taken for dead."""
    client, run = current_run()
    try:
        state = client.read_flow_run(run).state
    except ObjectNotFound:
        raise RunCancelled from None
    if state is not None and (state.is_cancelling() or state.is_final()):
        raise RunCancelled


def new_pool() -> Pool:
    """With the settings of this run, however they were made, and the server that it is on."""
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    server = str(current_run()[0].api_url)
    return Pool({**inherited_environment(), **settings, "PREFECT_API_URL": server})


def warm_up(pool: Pool, models: int, options: Options) -> None:
    pool.warm_up(count_workers(options, models), *worker_modules(options))


def dispatch(
    jobs: Sequence[Job], options: Options, crew: Crew, *, will_report: bool = False
) -> list[ModelResult]:
    """Build these on this machine, as a part of the current run."""
    dispatcher = (WatchedDispatcher if options.direct else FlowDispatcher)(crew, len(jobs))
    try:
        return dispatcher.run(jobs, options, will_report=will_report)
    finally:
        dispatcher.progress.update(len(dispatcher.results))


class WatchedDispatcher(Dispatcher):
    """Shows the progress in the zoo's run, and stops when that run is cancelled."""

    def __init__(self, crew: Crew, models: int) -> None:
        super().__init__(crew.pool, Logbook(crew.listener))
        self._client, self._zoo_run = current_run()
        self.progress = Progress(models)
        self._last_poll = time.monotonic()

    def tick(self) -> None:
        if time.monotonic() - self._last_poll >= _POLL_SECONDS:
            try:
                self.poll()
            except HTTPStatusError as error:
                # The client does not repeat after 500 or 504, and the builds can do without a poll.
                if not error.response.is_server_error:
                    raise
            self._last_poll = time.monotonic()

    def poll(self) -> None:
        self.progress.update(len(self.results))
        stop_if_ended()


class FlowDispatcher(WatchedDispatcher):
    """Creates each model's flow run itself, so that it can close it whatever the worker does."""

    shares_passes = True

    def __init__(self, crew: Crew, models: int) -> None:
        super().__init__(crew, models)
        self._attempt = f"{time.time_ns():x}"  # A retried zoo run needs new links.
        self._flow_runs: dict[str, UUID] = {}
        self._open_tasks: dict[str, UUID] = {}
        self._orphans: dict[UUID, State[Any]] = {}
        """Task runs of dead workers. Each is closed once the server has heard of it."""
        self._tasks = 0
        self._milestones: deque[UUID] = deque()
        """Task runs at even intervals, which show how far the server has come."""

    def submit(self, job: Job, threads: int) -> None:
        self._let_server_catch_up()
        link = self._client.create_task_run(
            _LINK, self._zoo_run, f"{self._attempt}/{job.name}", name=job.name, state=Pending()
        )
        # Thousands of samples would pass the server's limit on parameters.
        shown = {
            "job": job.model_dump(mode="json", exclude={"samples", "calibration", "remote"}),
            "threads": threads,
        }
        run = self._client.create_flow_run(
            model_flow, parameters=abridged(shown), name=job.name, parent_task_run_id=link.id
        )
        self._flow_runs[job.name] = run.id
        self.pool.submit(job.name, run_in_worker, job, threads, run, timeout=job.options.timeout)

    def wind_down(self) -> None:
        self.pool.call_in_each(send_logs, timeout=_FLUSH_SECONDS)

    def heard(self, job: Job, news: object) -> None:
        assert isinstance(news, TaskNews)
        if news.is_open:
            self._open_tasks[job.name] = news.task_run
        else:
            self._open_tasks.pop(job.name, None)
            self._tasks += 1
            if self._tasks % _TASKS_PER_MILESTONE == 0:
                self._milestones.append(news.task_run)

    def lost(self, job: Job, reason: str, *, timed_out: bool) -> None:
        state: State[None] = (
            Failed(name="TimedOut", message=reason) if timed_out else Crashed(message=reason)
        )
        force_state(self._client, self._flow_runs[job.name], state)
        self._orphan_task(job.name, state)

    def run(self, jobs: Sequence[Job], options: Options, *, will_report: bool) -> list[ModelResult]:
        try:
            results = super().run(jobs, options, will_report=will_report)
        except BaseException as error:
            # Prefect's own signals to stop are not Exceptions either.
            is_fault = isinstance(error, Exception) and not isinstance(error, RunCancelled)
            state = Crashed(message="The zoo's run failed.") if is_fault else cancelled()
            for name in list(self._open_tasks):  # Their workers have been killed.
                self._orphan_task(name, state)
            self._wait_until_recorded(_RECORDING_SECONDS_WHEN_STOPPED)
            close_models(self._client, self._zoo_run, state)
            raise
        self._wait_until_recorded(_RECORDING_SECONDS)
        return results

    def poll(self) -> None:
        self._close_orphans()
        super().poll()

    def _let_server_catch_up(self) -> None:
        """Many workers can outrun it, and it drops events beyond a queue of 3,333 task runs."""
        while len(self._milestones) > _OPEN_MILESTONES:
            task_run = self._milestones.popleft()
            for _ in attempts(_RECORDING_SECONDS):
                with suppress(ObjectNotFound):
                    self._client.read_task_run(task_run)
                    break

    def _wait_until_recorded(self, seconds: float) -> None:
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


class Logbook:
    """Writes a line for each model to the log of the zoo's run, and tells whoever watches."""

    def __init__(self, watcher: Listener | None) -> None:
        self._watcher = watcher
        self._log = get_run_logger()

    def started(self, name: str) -> None:
        self._log.debug("%s: started", name)
        if self._watcher is not None:
            self._watcher.started(name)

    def stepped(self, name: str, step: str) -> None:
        if self._watcher is not None:
            self._watcher.stepped(name, step)

    def finished(self, result: ModelResult) -> None:
        self._log.info("%s: %s in %.1f s", result.name, result.status, result.seconds)
        if self._watcher is not None:
            self._watcher.finished(result)
