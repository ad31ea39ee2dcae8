"""Runs in a worker, since the tests' own process must not import Prefect."""

from prefect import flow

from graphmill.tasks.runner import build_with_tasks


@flow(validate_parameters=False)
def build(job, keep_graph):
    return build_with_tasks(job, 1, on_task=lambda *_: None, keep_graph=keep_graph)


def run(job, keep_graph):
    return build(job, keep_graph)
