"""The flow of one shard."""

import time
from uuid import UUID

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Completed, Crashed, Failed

from graphmill.flows.artifacts import current_run
from graphmill.flows.crew import Crew, check_cache
from graphmill.flows.dispatch import RunCancelled, cancelled, dispatch, new_pool, warm_up
from graphmill.flows.history import close_run
from graphmill.flows.internals import run_created_flow, send_events, send_logs
from graphmill.flows.pulse import BEAT_SECONDS, Pulse, close_with_shards, last_sign, silent_for
from graphmill.flows.shards.files import Journal, read_shard
from graphmill.pipeline.failures import one_line
from graphmill.planning.destinations import open_destination
from graphmill.planning.errors import UsageError
from graphmill.planning.records import standings
from graphmill.planning.results import Status

_REVIVALS = "graphmill.revivals"
_MOST_REVIVALS = 2


@flow(name="graphmill-shard", retries=0, persist_result=False)
def shard_flow(
    destination: str, shard: str, zoo_run: UUID, heartbeat_timeout: float
) -> State[None]:
    """Build a part of a zoo. The zoo flow starts these runs, and judges their models.

    Args:
        destination: The zoo's destination.
        shard: The name of the file in it that lists the models.
        zoo_run: The run that waits for this one.
        heartbeat_timeout: Seconds of silence after which that run counts as dead.
    """
    zoo = _Zoo(zoo_run, heartbeat_timeout)
    try:
        with Pulse(zoo.check) as pulse:
            if zoo.check(pulse) is None:
                return cancelled()
            outcome = _build(destination, shard)
            zoo.wait_for_sign(pulse)
    except RunCancelled:
        return cancelled()
    except (UsageError, OSError) as error:
        get_run_logger().error("%s", error)
        return Failed(message=one_line(str(error)))
    # Never Failed for a model, so that an alert comes once, from the zoo's run.
    return Completed(message=outcome)


def run_shard(run: FlowRun) -> None:
    """Carry out a run that no Prefect worker has taken."""
    run_created_flow(shard_flow, run, **run.parameters)
    send_events()
    send_logs()


def _build(location: str, name: str) -> str:
    destination = open_destination(location)
    shard, journal = read_shard(destination, name), Journal(destination, name)
    stale = []
    for job, (reason, record) in zip(shard.jobs, standings(shard.jobs), strict=True):
        if record and not reason:  # A dead worker, or another run, has got this far.
            journal.finished(record.result.model_copy(update={"name": job.name}))
        else:
            stale.append(job)
    with new_pool() as pool:
        check_cache(shard.options)
        warm_up(pool, len(stale), shard.options)
        built = dispatch(stale, shard.options, Crew(pool, journal)) if stale else []
    failed = sum(model.status is Status.FAILED for model in built)
    skipped = len(shard.jobs) - len(stale)
    return f"{len(built) - failed} built, {failed} failed, {skipped} finished elsewhere"


class _Zoo:
    """The zoo's run, as its shard sees it. Its machine can die like any other."""

    def __init__(self, run: UUID, patience: float) -> None:
        self._client, self._shard_run = current_run()
        self._run, self._patience = run, patience

    def check(self, pulse: Pulse) -> FlowRun | None:
        """The run if it is alive. If not, the shard's run is ended, which stops its workers."""
        try:
            zoo = self._client.read_flow_run(self._run)
        except ObjectNotFound:
            zoo = None
        if zoo and zoo.state and not zoo.state.is_final():
            if not pulse.misses(zoo, self._patience):
                return zoo
            self._replace(zoo)
        close_run(self._client, self._shard_run, Cancelled(message="The zoo's run has ended."))
        return None

    def wait_for_sign(self, pulse: Pulse) -> None:
        """If the zoo's run has died meanwhile, no other shard may be left to notice."""
        since = pulse.now
        while (zoo := self.check(pulse)) and last_sign(zoo) < since:
            time.sleep(BEAT_SECONDS / 4)
        if zoo is None:
            raise RunCancelled

    def _replace(self, zoo: FlowRun) -> None:
        """Several shards may do this at once."""
        if zoo.state and zoo.state.is_cancelling():
            close_with_shards(self._client, zoo.id, cancelled())
            return
        # First, since the dead run holds its deployment's only slot.
        close_with_shards(self._client, zoo.id, Crashed(message=silent_for(self._patience)))
        revivals = int(zoo.labels.get(_REVIVALS, 0))
        if zoo.deployment_id and revivals < _MOST_REVIVALS:
            self._client.create_flow_run_from_deployment(
                zoo.deployment_id,
                parameters=zoo.parameters,
                job_variables=zoo.job_variables,
                idempotency_key=f"after {zoo.id}",
                labels={_REVIVALS: revivals + 1},
            )
