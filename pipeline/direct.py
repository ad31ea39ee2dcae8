"""The pipeline without Prefect: one graph in memory, and each step a call of the Manager."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from graphmill.ir import Graph
from graphmill.ir.census import count_operators
from graphmill.ir.store import Store
from graphmill.passes import PassContext, Step
from graphmill.pipeline.model import Build
from graphmill.pipeline.source import Source
from graphmill.pipeline.stages import Runner, StepOutcome
from graphmill.planning.job import Job
from graphmill.planning.results import ModelResult
from graphmill.runtime.data import Sample

T = TypeVar("T")


def build_directly(job: Job, threads: int) -> ModelResult:
    def make_runner(source: Source, context: PassContext, scratch: Path) -> Runner:
        return DirectRunner(source.read, replace(context, store=Store(scratch)))

    return Build(job, threads).run(make_runner)


class DirectRunner:
    _model: Graph
    _operators: dict[str, int]
    _bookmark: tuple[str, dict[str, int]]

    def __init__(self, read: Callable[[], Graph], context: PassContext) -> None:
        self._read = read
        self._context = context

    def load(self) -> dict[str, int]:
        self._model = self._read()
        self._operators = dict(count_operators(self._model))
        return self._operators

    def run_step(self, step: Step) -> StepOutcome:
        record = step.run(self._model, self._context)
        if record.changed:
            self._operators = dict(count_operators(self._model))
        return StepOutcome(record, self._operators)

    def export(self, write: Callable[[Graph], T]) -> T:
        model = self._model
        del self._model
        return write(model)

    def bookmark(self) -> None:
        assert self._context.store is not None
        self._bookmark = self._context.store.put_graph(self._model), self._operators

    def resume(self, samples: Sequence[Sample]) -> None:
        assert self._context.store is not None
        digest, self._operators = self._bookmark
        self._model = self._context.store.get_graph(digest)
        self._context = replace(self._context, samples=samples)

    def perform(self, name: str, action: Callable[[], T]) -> T:
        return action()
