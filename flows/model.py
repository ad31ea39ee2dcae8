"""The flow of one model."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from uuid import UUID

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import SyncClientContext
from prefect.states import Completed, Failed

from graphmill.flows.artifacts import show_markdown
from graphmill.flows.internals import run_created_flow, send_events
from graphmill.pipeline.child import report
from graphmill.pipeline.pool import count_cores
from graphmill.planning.job import Job
from graphmill.planning.results import ModelResult, Status
from graphmill.reports.zoo import markdown_passes


@dataclass(frozen=True)
class TaskNews:
    """Lets the zoo flow close the task run of a worker that dies."""

    task_run: UUID
    is_open: bool


@flow(name="graphmill-model", retries=0, persist_result=False)
def model_flow(job: Job, threads: int | None = None) -> State[ModelResult]:
    """Import, optimize, verify and publish one model. Each pass is a cached task.

    Args:
        job: The source, the target and the options. Paths must be absolute.
        threads: The threads of onnxruntime. The default is one for each core.
    """
    # The zoo flow needs this flow's name, but not the passes.
    from graphmill.tasks.runner import build_with_tasks

    result = build_with_tasks(job, threads or count_cores(), on_task=_announce)
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    if result.passes:
        show_markdown(markdown_passes(result), "Passes")
    if result.status is Status.FAILED:
        get_run_logger().error("%s", result.reason)
        return Failed(message=result.reason, data=result)
    summary = f"{result.status}: {result.nodes_before} nodes to {result.nodes_after}"
    return Completed(message="; ".join(filter(None, [summary, result.reason])), data=result)


def run_in_worker(job: Job, threads: int, run: FlowRun) -> ModelResult:
    """Carry out the run that the zoo flow has created for this job."""
    _keep_client()
    try:
        state = run_created_flow(model_flow, run, job=job, threads=threads)
    finally:
        send_events()
    outcome = state.result(raise_on_failure=False) if state.data is not None else None
    if isinstance(outcome, ModelResult):
        return outcome
    if isinstance(outcome, Exception):
        raise outcome
    reason = f"the Prefect server ended its flow run as {state.name}"
    return ModelResult(name=job.name, status=Status.FAILED, reason=reason)


def _announce(task_run: UUID, is_open: bool) -> None:
    send_events()
    report(TaskNews(task_run, is_open))


@cache
def _keep_client() -> ExitStack:
    """One client for the worker's whole life: making one costs more than a task."""
    stack = ExitStack()
    stack.enter_context(SyncClientContext.get_or_create())
    return stack
