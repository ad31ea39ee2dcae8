"""What a run shows in the UI besides its log.

Tables are Markdown artifacts: the old UI reads the cells of a table artifact as Markdown and the
new one as text, so no escaping would suit both. None has a key, which would cost a second row.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from httpx import HTTPError
from prefect import get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound


def current_run() -> tuple[SyncPrefectClient, UUID]:
    context = FlowRunContext.get()
    assert context and context.flow_run and isinstance(context.client, SyncPrefectClient)
    return context.client, context.flow_run.id


def show_markdown(markdown: str, description: str) -> None:
    """Attach it to the current flow run. Both texts must have users' names escaped."""
    _create("markdown", markdown, description)


class Progress:
    """The current flow run's progress bar."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._shown = 0
        self._id = _create("progress", 0.0, self._describe(0))

    def update(self, done: int) -> None:
        if self._id is None or done == self._shown:
            return
        self._shown = done
        news = ArtifactUpdate(data=100 * done / self._total, description=self._describe(done))
        with _dispensable():
            current_run()[0].update_artifact(self._id, news)

    def _describe(self, done: int) -> str:
        return f"{done} of {self._total} models done"


def _create(kind: str, data: str | float, description: str) -> UUID | None:
    client, run = current_run()
    artifact = ArtifactCreate(type=kind, data=data, description=description, flow_run_id=run)
    with _dispensable():
        return client.create_artifact(artifact).id
    return None


@contextmanager
def _dispensable() -> Iterator[None]:
    """A published model must not fail for an artifact that the server refuses."""
    try:
        yield
    except (HTTPError, ObjectNotFound) as error:
        get_run_logger().warning("The server did not take an artifact: %s", type(error).__name__)
