"""The child process that carries out a schedule's runs, one at a time.

Prefect's own runner would do, but its runs outlive it when it is killed, and the slot that such
a run holds blocks the schedule for minutes after a restart.
"""

import math
import queue
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from httpx import HTTPError, InvalidURL
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Failed, Pending

from graphmill.flows.conductor import connect, describe_http_error, unreachable
from graphmill.flows.deployment import deploy, options_of_run, tidy_history, withdraw
from graphmill.flows.history import close_run, close_runs_of, lease
from graphmill.flows.timetable import Notice, Serving, Timetable, Upcoming
from graphmill.flows.zoo import run_name
from graphmill.pipeline.child import Child, Died, Event, Raised, Returned, report
from graphmill.pipeline.failures import one_line
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options

_POLL_SECONDS = 2
_GRACE_SECONDS = 6
"""What a cancelled run gets to stop by itself."""


def keep_time(timetable: Timetable, history: Path | None, ready: Serving) -> None:
    """`history` is the private server's folder, or None if the server is the user's."""
    with ExitStack() as stack:
        try:
            client = connect(stack)
            if history is not None:
                tidy_history(history)
            deployment = deploy(client, timetable)
            close_runs_of(client, deployment)
            if timetable.now:
                client.create_flow_run_from_deployment(deployment)
        except (HTTPError, InvalidURL) as error:
            if history is not None:
                raise
            raise unreachable(error) from None
        keeper = _Timekeeper(client, deployment, timetable, history)
        try:
            report(ready)
            keeper.keep()
        finally:
            with suppress(HTTPError, ObjectNotFound):
                keeper.stop()
                withdraw(client, deployment)


class _Run:
    """A flow run in a new process, so that nothing of one night is left for the next."""

    def __init__(self, run: UUID, timetable: Timetable, options: Options) -> None:
        self.id = run
        self.deadline = math.inf
        self.outcome: Returned | Raised | Died | None = None
        self._events: queue.SimpleQueue[tuple[Child, Event]] = queue.SimpleQueue()
        self.child = Child(self._events)
        function = "graphmill.flows.conductor:conduct_due_run"
        self.child.call(function, run, timetable.source, timetable.destination, options)

    def wait(self, seconds: float) -> None:
        """Until it has an outcome. One that is past its deadline is killed."""
        end = time.monotonic() + seconds
        if time.monotonic() > self.deadline:
            self.child.kill()
        with suppress(queue.Empty):
            while self.outcome is None:
                _, event = self._events.get(timeout=max(0, end - time.monotonic()))
                if isinstance(event, Returned | Raised | Died):
                    self.outcome = event


class _Timekeeper:
    def __init__(
        self,
        client: SyncPrefectClient,
        deployment: UUID,
        timetable: Timetable,
        history: Path | None,
    ) -> None:
        self._client = client
        self._deployment = deployment
        self._timetable = timetable
        self._history = history
        self._run: _Run | None = None
        self._lease = ExitStack()
        self._announced: datetime | None = None

    def keep(self) -> None:
        is_away = False
        while True:
            try:
                self._watch_run()
                self._take_due_runs()
                is_away = False
            except ObjectNotFound:
                self._require_deployment()  # If it is there, a user has deleted a run.
            except HTTPError as error:
                if not is_away:
                    cause = describe_http_error(error)
                    report(Notice(f"Cannot reach the Prefect server ({cause}); retrying"))
                is_away = True
            if self._run is not None and self._run.outcome is None:
                self._run.wait(_POLL_SECONDS)
            else:
                time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        if self._run is not None:
            self._run.child.interrupt()
            self._run.wait(_GRACE_SECONDS)
            self._end_run(self._run, Cancelled(message="The schedule was stopped."))

    def _watch_run(self) -> None:
        if (run := self._run) is None:
            return
        try:
            state = self._client.read_flow_run(run.id).state
            is_cancelled = state is not None and (state.is_cancelling() or state.is_cancelled())
        except ObjectNotFound:
            is_cancelled = True
        if is_cancelled:
            run.deadline = min(run.deadline, time.monotonic() + _GRACE_SECONDS)
        match run.outcome:
            case Returned(result):
                self._end_run(run, Crashed(message="The run's end did not reach the server."))
                report(result)
            case Raised() | Died() if is_cancelled:
                self._end_run(run, Cancelled(message="The run was cancelled."))
                report(Notice("The run was cancelled"))
            case Raised(error):
                self._fail_run(run, one_line(str(error)) or type(error).__name__)
            case Died(cause):
                self._fail_run(run, f"its process {cause}")

    def _fail_run(self, run: _Run, cause: str) -> None:
        self._end_run(run, Crashed(message=cause))
        report(Notice(f"The run failed: {cause}"))

    def _end_run(self, run: _Run, state: State[Any]) -> None:
        """The state is for whatever the run has left open."""
        run.child.kill()
        with suppress(ObjectNotFound):
            close_run(self._client, run.id, state)
        self._lease.close()
        self._run = None

    def _take_due_runs(self) -> None:
        read, now = self._client.get_scheduled_flow_runs_for_deployments, datetime.now(UTC)
        if not (earliest := read([self._deployment], limit=1)):
            self._require_deployment()
            return
        if (when := earliest[0].next_scheduled_start_time or now) > now:
            if self._run is None and when != self._announced:
                self._announced = when
                report(Upcoming(when))
            return
        due = read([self._deployment], scheduled_before=now)
        # A run that a user has asked for waits its turn. Of the others only the latest counts.
        timed = [run.id for run in due if run.auto_scheduled]
        chosen = None
        if due and self._run is None:
            chosen = timed[-1] if timed else due[0].id
        why = "the run before it had not ended" if self._run else "a later run was due as well"
        for run in timed:
            if run != chosen:
                self._pass_over(run, Cancelled(name="Skipped", message=f"Skipped, since {why}."))
                report(Notice(f"Skipped a run, since {why}"))
        if chosen is not None:
            self._start(self._client.read_flow_run(chosen))

    def _start(self, run: FlowRun) -> None:
        try:
            options = options_of_run(self._timetable, run.parameters)
        except UsageError as error:
            self._pass_over(run.id, Failed(message=str(error)))
            report(Notice(f"The run failed: {error}"))
            return
        with ExitStack() as held:
            if self._history is not None:
                tidy_history(self._history)
                held.enter_context(lease(self._client, self._history, run.id))
            pending: State[None] = Pending()
            claim = self._client.set_flow_run_state(run.id, pending)
            if claim.status is not SetStateStatus.ACCEPT:
                return
            self._run = _Run(run.id, self._timetable, options)
            self._lease = held.pop_all()
        self._announced = None
        report(Notice("A run has begun"))

    def _pass_over(self, run: UUID, state: State[Any]) -> None:
        name = run_name(self._timetable.source, self._timetable.destination)
        self._client.set_flow_run_name(run, name)
        self._client.set_flow_run_state(run, state, force=True)

    def _require_deployment(self) -> None:
        try:
            self._client.read_deployment(self._deployment)
        except ObjectNotFound:
            raise UsageError(
                "the schedule's deployment was deleted on the server; start the schedule again"
            ) from None
