"""What a run shows while it works: a live display on a terminal, plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import (
    Progress,
    ProgressColumn,
    SpinnerColumn,
    Task,
    TaskID,
    TimeElapsedColumn,
)
from rich.table import Column
from rich.text import Text

from graphmill.planning.plan import Plan
from graphmill.planning.results import Listener, ModelResult, Status
from graphmill.reports import figures
from graphmill.reports.summary import STATUS_STYLES
from graphmill.reports.terminal import Terminal, cell


@contextmanager
def show_progress(terminal: Terminal, plan: Plan) -> Iterator[Listener]:
    if not terminal.is_interactive:
        yield _Lines(terminal, len(plan.stale))
        return
    spinner = SpinnerColumn("dots" if terminal.encoding.startswith("utf") else "line")
    # A line that reached the edge would wrap at the echo of Ctrl-C, and stay on the screen.
    label = Column(no_wrap=True, max_width=max(terminal.width - 14, 1))
    columns = (spinner, TimeElapsedColumn(), _Label(label))
    with Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as display:
        yield _Live(display, len(plan.stale))


class _Lines:
    def __init__(self, terminal: Terminal, total: int) -> None:
        self._terminal = terminal
        self._total = total
        self._done = 0

    def started(self, name: str) -> None:
        self._terminal.lines([cell(f"building {name}")])

    def stepped(self, name: str, step: str) -> None:
        pass

    def finished(self, result: ModelResult) -> None:
        if result.status is Status.UP_TO_DATE:
            return
        self._done += 1
        outcome = f"{result.status} in {figures.duration(result.seconds)}"
        count = f"{self._done}/{max(self._total, self._done)}"
        self._terminal.lines([cell(f"[{count}] {result.name}: {outcome}")])


class _Live:
    """A line for the run, and one for each model that is being built."""

    def __init__(self, display: Progress, total: int) -> None:
        self._display = display
        self._total = total
        self._done = self._failed = 0
        self._models: dict[str, TaskID] = {}
        opening = f"{figures.plural(total, 'model')} to build; starting the workers"
        self._run = display.add_task("", total=None, label=cell(opening, "bold"))

    def started(self, name: str) -> None:
        if name not in self._models:
            self._models[name] = self._display.add_task("", total=None, label=cell(name))
        self._display.update(self._run, label=self._headline())

    def stepped(self, name: str, step: str) -> None:
        if name in self._models:
            label = cell(f"{name}  ") + cell(step, "dim")
            self._display.update(self._models[name], label=label)

    def finished(self, result: ModelResult) -> None:
        if result.name in self._models:
            self._display.remove_task(self._models.pop(result.name))
        self._done += result.status is not Status.UP_TO_DATE
        self._failed += result.status is Status.FAILED
        self._display.update(self._run, label=self._headline())

    def _headline(self) -> Text:
        total = figures.plural(max(self._total, self._done), "model")
        headline = cell(f"{self._done} of {total} done", "bold")
        if self._failed:
            headline += cell(f", {self._failed} failed", STATUS_STYLES[Status.FAILED])
        return headline


class _Label(ProgressColumn):
    def render(self, task: Task) -> Text:
        label: Text = task.fields["label"]
        return label
