"""The Prefect tasks. Each is called straight from the model's flow, never from another task,
whose end a nested task's record would have to wait for."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

from graphmill.planning.remote.retries import DELAYS
from graphmill.planning.remote.store import TransientError
from graphmill.tasks.cache import SERIALIZER


@task(
    name="stage",
    task_run_name="{name}",
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=0,
)
def stage_task(name: str, work: Callable[[], Any]) -> Any:
    """Serialize, verify or publish a model."""
    return work()


@task(
    name="transfer",
    task_run_name="{name}",
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=len(DELAYS),
    retry_delay_seconds=list(DELAYS),
    retry_jitter_factor=0.5,
    retry_condition_fn=lambda task, task_run, state: isinstance(state.data, TransientError),
)
def transfer_task(name: str, work: Callable[[], None]) -> None:
    """Fetch a model's remote files, or upload its output."""
    work()


@cache
def pass_task(records: Path) -> Task[..., str]:
    """The task of imports and passes, with its records in this folder."""

    @task(
        name="pass",
        task_run_name="{name}",
        cache_key_fn=lambda _, parameters: parameters["key"],
        persist_result=True,
        result_storage=records,
        result_serializer=SERIALIZER,
        cache_result_in_memory=True,
        retries=0,
    )
    def run_pass(name: str, key: str, work: Callable[[], str]) -> str:
        """Turn one stored graph into the next, and return its digest and statistics."""
        return work()

    return run_pass
