"""The pipeline's runner under Prefect: every step is a task, and passes are cached."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast
from uuid import UUID

from prefect import Task
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext

from graphmill.ir import Graph
from graphmill.ir.store import CacheMiss
from graphmill.passes import Step
from graphmill.pipeline.model import Build
from graphmill.pipeline.stages import StepOutcome
from graphmill.planning.home import cache_folder
from graphmill.planning.job import Job
from graphmill.planning.results import ModelResult
from graphmill.runtime.data import Sample
from graphmill.tasks.cache import Entry
from graphmill.tasks.definitions import pass_task, stage_task, transfer_task
from graphmill.tasks.workbench import Workbench

T = TypeVar("T")
OnTask = Callable[[UUID, bool], None]
"""Gets a task run's id: with True when its work begins, and with False when it has ended."""
_Trail = list[tuple[Step, Sequence[Sample]]]

_RECOVERIES = 3


def build_with_tasks(
    job: Job, threads: int, *, on_task: OnTask, keep_graph: bool = True
) -> ModelResult:
    cache = cache_folder(job.options)

    def transfer(name: str, action: Callable[[], None]) -> None:
        _call(build.result, on_task, transfer_task, action, name=name).result()

    build = Build(job, threads, cache / "reference", transfer)
    return build.run(
        lambda source, context, _: TaskRunner(
            Workbench(source, context, cache, keep_graph), build.result, on_task
        )
    )


class TaskRunner:
    def __init__(self, bench: Workbench, result: ModelResult, on_task: OnTask) -> None:
        """Counts its tasks in `result`."""
        self._bench = bench
        self._call = partial(_call, result, on_task)
        self._graph: str | None = None
        self._steps: _Trail = []
        """Those that led from the source to that graph."""
        self._samples: Sequence[Sample] = ()
        self._bookmark: tuple[str | None, _Trail] = None, []

    def load(self) -> dict[str, int]:
        self._graph, self._steps = None, []
        return self._recovering(self._import).operators

    def run_step(self, step: Step) -> StepOutcome:
        outcome = self._recovering(lambda: self._pass(step, self._samples))
        self._steps.append((step, self._samples))
        return outcome

    def export(self, write: Callable[[Graph], T]) -> T:
        def serialize() -> T:
            assert self._graph is not None
            return self._bench.use(self._graph, write)

        return self._recovering(lambda: self.perform("serialize", serialize))

    def bookmark(self) -> None:
        self._bookmark = self._graph, list(self._steps)

    def resume(self, samples: Sequence[Sample]) -> None:
        self._graph, self._steps = self._bookmark[0], list(self._bookmark[1])
        self._samples = samples

    def perform(self, name: str, action: Callable[[], T]) -> T:
        return cast(T, self._call(stage_task, action, name=name).result())

    def _import(self) -> StepOutcome:
        key = self._bench.import_key()
        return self._cached("import", key, partial(self._bench.import_source, key))

    def _pass(self, step: Step, samples: Sequence[Sample]) -> StepOutcome:
        assert self._graph is not None
        key = self._bench.pass_key(self._graph, step, samples)
        work = partial(self._bench.run_pass, key, self._graph, step, samples)
        return self._cached(step.name, key, work)

    def _cached(self, name: str, key: str, work: Callable[[], Entry]) -> StepOutcome:
        records, has_worked = self._bench.records, False
        known = records.read(key)
        if known is None or not self._bench.revive(known):
            known = None
            records.discard(key)

        def sealed_work() -> str:
            nonlocal has_worked
            has_worked = True
            return work().sealed()

        state = self._call(pass_task(records.folder), sealed_work, name=name, key=key)
        # Prefect may have met a record that another process wrote, or half wrote, after our check.
        entry = Entry.unseal(state.result(raise_on_failure=has_worked), key)
        if entry is None or not (has_worked or entry == known or self._bench.revive(entry)):
            records.discard(key)
            raise self._bench.miss()
        self._graph = entry.graph
        return StepOutcome(entry.record, entry.operators, cached=not has_worked)

    def _recovering(self, action: Callable[[], T]) -> T:
        """If the cache loses something during the build, go through the steps so far again."""
        recoveries = 0
        while True:
            try:
                if recoveries and self._graph is not None:
                    self._import()
                    for step, samples in self._steps:
                        self._pass(step, samples)
                return action()
            except Exception as error:
                recoveries += 1
                if recoveries > _RECOVERIES or not self._is_loss(error):
                    raise

    def _is_loss(self, error: Exception) -> bool:
        if isinstance(error, CacheMiss) or isinstance(error.__cause__ or error, FileNotFoundError):
            return True
        return self._graph is not None and not self._bench.has_graph(self._graph)


def _call(
    result: ModelResult,
    on_task: OnTask,
    task: Task[..., Any],
    work: Callable[[], Any],
    **parameters: str,
) -> State[Any]:
    def announced_work() -> Any:
        context = TaskRunContext.get()
        assert context is not None
        on_task(context.task_run.id, True)
        return work()

    state: State[Any] = task(work=announced_work, return_state=True, **parameters)
    assert state.state_details.task_run_id is not None
    on_task(state.state_details.task_run_id, False)
    if state.name == "Cached":
        result.tasks_cached += 1
    else:
        result.tasks_run += 1
    return state
