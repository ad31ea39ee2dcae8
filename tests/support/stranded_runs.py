"""Runs in a worker, since the tests' own process must not import Prefect."""

from unittest.mock import DEFAULT, patch

from prefect import Task
from prefect.client.orchestration import get_client
from prefect.states import Crashed, Pending

from graphmill.flows import dispatch
from graphmill.flows.crew import Crew
from graphmill.flows.model import model_flow
from graphmill.flows.pulse import close_with_shards


def new_run():
    with get_client(sync_client=True) as client:
        return client.create_flow_run(model_flow, name="polled").id


def poll(run):
    """As the zoo flow does while its workers build."""
    with (
        get_client(sync_client=True) as client,
        patch.multiple(
            dispatch,
            current_run=lambda: (client, run),
            Progress=DEFAULT,
            Logbook=DEFAULT,
            _POLL_SECONDS=0,
        ),
    ):
        dispatch.WatchedDispatcher(Crew(None, None), 1).tick()


def close_a_zoo_of(count):
    """The states of a dead zoo's subflow runs and their links, once it has been closed."""
    link = Task(fn=lambda: None, name="link")
    with get_client(sync_client=True) as client:
        zoo = client.create_flow_run(model_flow, name="stranded").id
        tasks = [client.create_task_run(link, zoo, str(n), state=Pending()) for n in range(count)]
        # Some links have no run yet.
        runs = [client.create_flow_run(model_flow, parent_task_run_id=t.id) for t in tasks[::2]]
        close_with_shards(client, zoo, Crashed())
        return {
            *(client.read_task_run(task.id).state_name for task in tasks),
            *(client.read_flow_run(run.id).state_name for run in runs),
        }
