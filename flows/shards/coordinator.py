"""The zoo flow's side: starting shards, watching them, and collecting their results."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from httpx import HTTPError
from prefect import Task, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Pending

from graphmill.flows.artifacts import Progress, current_run
from graphmill.flows.crew import Crew
from graphmill.flows.dispatch import Logbook, cancelled, stop_if_ended
from graphmill.flows.history import close_run
from graphmill.flows.pulse import Pulse, silent_for
from graphmill.flows.shard import run_shard, shard_flow
from graphmill.flows.shards.files import FOLDER, Journal, split, write_shard
from graphmill.pipeline.child import Died, Raised
from graphmill.pipeline.failures import one_line
from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.plan import Plan
from graphmill.planning.results import ModelResult, Status

_DEPLOYMENT = f"{shard_flow.name}/shard"
_POLL_SECONDS = 2
_STARTING_SECONDS = 120
_MOST_FRUITLESS_RUNS = 3
_LINK = Task(fn=lambda: None, name="shard")


@dataclass
class _Shard:
    number: int
    remaining: dict[str, Job]
    attempts: int = 0
    fruitless: int = 0
    """Its runs in a row that have finished no model, the present one included."""
    run: UUID | None = None
    """None between two attempts."""
    journal: Journal = field(init=False)
    queued: float = field(init=False)


class Coordinator:
    """Builds a plan's stale models in shards, from within the zoo flow."""

    def __init__(self, plan: Plan, crew: Crew, pulse: Pulse) -> None:
        self._client, self._zoo_run = current_run()
        self._plan, self._pool, self._pulse = plan, crew.pool, pulse
        self._patience = plan.options.heartbeat_timeout
        self._listener, self._log = Logbook(crew.listener), get_run_logger()
        self._deployment = self._find_deployment()
        self._prefix = f"{int(time.time())}_{self._zoo_run}_"
        parts = split(plan.stale, plan.options.shards or 1)
        self._count = len(parts)
        self._shards = [
            _Shard(number, {job.name: job for job in jobs}) for number, jobs in enumerate(parts, 1)
        ]
        """Those that have not ended."""
        self._own: UUID | None = None
        """The shard's run that this machine carries out."""
        self._results: list[ModelResult] = []

    def run(self) -> list[ModelResult]:
        """A result for each stale model. Raises RunCancelled and UsageError."""
        try:
            self._watch()
        except OSError as error:
            place = error.filename or self._plan.destination.location
            raise UsageError(f"cannot use {place}: {error.strerror}") from None
        finally:
            self._pool.kill()
            # A shard that is missed here sees for itself that the zoo's run has ended.
            with suppress(HTTPError, ObjectNotFound):
                for shard in self._shards:
                    if shard.run:
                        close_run(self._client, shard.run, cancelled())
            with suppress(HTTPError, OSError):
                self._sweep()
        return self._results

    def _find_deployment(self) -> UUID:
        try:
            return self._client.read_deployment_by_name(_DEPLOYMENT).id
        except ObjectNotFound:
            raise UsageError(
                f"shards need a Prefect server of your own with the deployment {_DEPLOYMENT}; "
                "set one up as docs/cluster.md says, or leave out --shards"
            ) from None

    def _watch(self) -> None:
        progress, last_contact = Progress(len(self._plan.stale)), time.monotonic()
        while self._shards:
            try:
                stop_if_ended()
                for shard in list(self._shards):
                    self._attend(shard)
                progress.update(len(self._results))
                last_contact = time.monotonic()
            except (HTTPError, OSError):
                # The shards work on while the server or the destination is away for a moment.
                if time.monotonic() - last_contact > self._patience:
                    raise
            if self._shards:
                self._wait()

    def _wait(self) -> None:
        news = self._pool.wait(_POLL_SECONDS)
        if news is None or self._own is None:
            return
        run, self._own = self._own, None
        match news[1]:
            case Died(cause):
                close_run(self._client, run, Crashed(message=f"its process {cause}"))
            case Raised(error):
                close_run(self._client, run, Crashed(message=one_line(repr(error))))

    def _attend(self, shard: _Shard) -> None:
        if shard.run is None:
            self._start(shard)
            return
        # The state first: once it is final, every result has been written.
        state = self._state_of(shard, shard.run)
        for result in shard.journal.news():
            shard.fruitless = 0
            self._finish(shard, result)
        if not state.is_final():
            return
        if shard.run == self._own:
            self._release_own()
        shard.run = None
        cause = one_line(state.message or "").rstrip(".") or str(state.name)
        if not shard.remaining:
            self._shards.remove(shard)
        elif shard.fruitless >= _MOST_FRUITLESS_RUNS:
            self._give_up(shard, f"its shard died {shard.fruitless} times in a row: {cause}")
        else:
            left = len(shard.remaining)
            self._log.warning("Shard %d runs again with %d models: %s", shard.number, left, cause)
            # Backwards, so that a model which kills its machine does not hold up those behind it.
            shard.remaining = dict(reversed(shard.remaining.items()))

    def _start(self, shard: _Shard) -> None:
        """Can be repeated after a fault, since the same key gives the same run."""
        destination, attempt = self._plan.destination, shard.attempts + 1
        key = f"{self._prefix}{shard.number}_{attempt}"
        name = f"shard {shard.number} of {self._count}" + f", attempt {attempt}" * (attempt > 1)
        write_shard(destination, key, list(shard.remaining.values()), self._plan.options)
        link = self._client.create_task_run(_LINK, self._zoo_run, key, name=name, state=Pending())
        parameters = {
            "destination": destination.location,
            "shard": key,
            "zoo_run": str(self._zoo_run),
            "heartbeat_timeout": self._patience,
        }
        shard.run = self._client.create_flow_run_from_deployment(
            self._deployment,
            parameters=parameters,
            name=name,
            idempotency_key=key,
            parent_task_run_id=link.id,
        ).id
        shard.journal, shard.queued = Journal(destination, key), time.monotonic()
        shard.attempts = attempt
        shard.fruitless += 1

    def _state_of(self, shard: _Shard, run_id: UUID) -> State[Any]:
        try:
            run = self._client.read_flow_run(run_id)
        except ObjectNotFound:
            return Cancelled(message="its run was deleted")
        state: State[Any] | None = run.state
        assert state is not None
        # A run has no pulse until its process has started and imported the flow.
        patience = max(self._patience, _STARTING_SECONDS) if state.is_pending() else self._patience
        if state.is_scheduled():
            if self._own is None and time.monotonic() - shard.queued > self._patience / 4:
                self._take(run)
        elif not state.is_final() and self._pulse.misses(run, patience):
            died: State[Any] = Crashed(message=silent_for(patience))
            state = cancelled() if state.is_cancelling() else died
            close_run(self._client, run_id, state)
        return state

    def _take(self, run: FlowRun) -> None:
        """The zoo's run may hold the only worker's slot, so it must not just wait for a worker."""
        # As a worker does. The server lets only one of those who try have the run.
        if self._client.set_flow_run_state(run.id, Pending()).status is SetStateStatus.ACCEPT:
            self._log.info("No worker has taken %s, so it is built here.", run.name)
            run = self._client.read_flow_run(run.id)
            self._pool.submit(str(run.id), run_shard, run, timeout=math.inf)
            self._own = run.id

    def _release_own(self) -> None:
        """The process has a moment to send its last logs."""
        if self._pool.wait(_POLL_SECONDS) is None:
            self._pool.kill()
        self._own = None

    def _finish(self, shard: _Shard, result: ModelResult) -> None:
        if shard.remaining.pop(result.name, None):
            self._results.append(result)
            self._listener.started(result.name)
            self._listener.finished(result)

    def _give_up(self, shard: _Shard, reason: str) -> None:
        for name in list(shard.remaining):
            self._finish(shard, ModelResult(name=name, status=Status.FAILED, reason=reason))
        self._shards.remove(shard)

    def _sweep(self) -> None:
        """Remove the files of this run, and those that killed runs have left."""
        destination = self._plan.destination
        by_run: dict[str, list[str]] = {}
        for name in destination.names(FOLDER):
            by_run.setdefault("_".join(name.removeprefix(FOLDER).split("_")[:2]), []).append(name)
        for key, names in by_run.items():
            if f"{key}_" == self._prefix or self._is_over(key):
                for name in names:
                    destination.remove(name)

    def _is_over(self, key: str) -> bool:
        try:
            started, run_id = key.split("_")
            age, run = time.time() - int(started), UUID(run_id)
        except ValueError:
            return False
        try:
            state = self._client.read_flow_run(run).state
        except ObjectNotFound:  # It may be going on under another server.
            return age > self._plan.options.history_days * 86400
        return state is not None and state.is_final()
