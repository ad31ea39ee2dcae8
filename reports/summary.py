"""What a run prints when it ends."""

import json
from collections import Counter, defaultdict

from pydantic import JsonValue
from rich.text import Text

from graphmill.planning.results import ModelResult, Status, Verification, ZooResult
from graphmill.reports import figures
from graphmill.reports.precision import print_precisions
from graphmill.reports.terminal import Terminal, cell

STATUS_STYLES = {
    Status.VERIFIED: "green",
    Status.UNVERIFIED: "yellow",
    Status.UP_TO_DATE: "dim",
    Status.FAILED: "bold red",
}
_KNOWN = ("known failure", "yellow")
_LONGEST_RESULT = 500
_MOST_NAMES = 10


def print_summary(terminal: Terminal, result: ZooResult) -> None:
    models = result.models
    if not models:  # Only --failed can select none.
        terminal.paragraph(cell("No model has failed, so there is none to try again."))
        _print_notes(terminal, result)
        return
    if len(models) == 1 and models[0].status is not Status.FAILED:
        _print_operators(terminal, models[0])
    terminal.table(
        ("Model", "Nodes", "Size", "Error", "Time", "Status"),
        [_row(model, terminal.arrow) for model in models],
        right=(1, 2, 3, 4),
    )
    print_precisions(terminal, models)
    _print_notes(terminal, result)
    terminal.lines([Text()])
    if advice := _opset_advice(models):
        terminal.paragraph(cell(advice))
    if result.report:
        terminal.lines([cell(f"Report: {result.report}")])  # Unwrapped, so that it can be clicked.
    terminal.paragraph(_totals(result, terminal.arrow))


def print_verification(terminal: Terminal, result: Verification) -> None:
    if result.errors:
        rows = [[cell(name), cell(figures.error(error))] for name, error in result.errors.items()]
        terminal.table(("Output", "Error"), rows, right=(1,))
        terminal.lines([Text()])
    for warning in result.warnings:
        terminal.paragraph(cell(warning), label=cell("warning: ", "yellow"))
    label = cell(f"{result.status}: ", STATUS_STYLES[result.status])
    terminal.paragraph(cell(result.reason or "the outputs agree"), label=label)


def _row(model: ModelResult, arrow: str) -> list[Text]:
    nodes = size = "-"
    if model.nodes_before is not None and model.nodes_after is not None:
        nodes = f"{model.nodes_before} {arrow} {model.nodes_after}"
    if model.bytes_before is not None and model.bytes_after is not None:
        size = figures.size_change(model.bytes_before, model.bytes_after, arrow)
    return [
        cell(model.name),
        cell(nodes),
        cell(size),
        cell("-" if model.max_error is None else figures.error(model.max_error)),
        cell("-" if model.status is Status.UP_TO_DATE else figures.duration(model.seconds)),
        cell(*_state(model)) + cell(", stale" * model.stale, "yellow"),
    ]


def _state(model: ModelResult) -> tuple[str, str]:
    """A word and its style."""
    if model.status is Status.FAILED and model.known_failure is not None:
        return _KNOWN
    return model.status, STATUS_STYLES[model.status]


def _print_operators(terminal: Terminal, model: ModelResult) -> None:
    before, after = Counter(model.operators_before), Counter(model.operators_after)
    rows = []
    for name in sorted(before | after, key=lambda name: (-before[name], -after[name], name)):
        change = after[name] - before[name]
        style = "green" if change < 0 else "yellow"
        counts = [cell(before[name]), cell(after[name])]
        rows.append([cell(name), *counts, cell(f"{change:+}" if change else "", style)])
    if rows:
        terminal.table(("Operator", "Before", "After", "Change"), rows, right=(1, 2, 3))
        terminal.lines([Text()])


def _print_notes(terminal: Terminal, result: ZooResult) -> None:
    """Failures come last, nearest to the prompt. Models share the line of a warning."""
    models = result.models
    notes: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for model in models:
        for step in model.passes:
            for key, value in step.results.items():
                text = step.summaries.get(key) or _raw(key, value)
                notes[step.name, "cyan", text].append(model.name)
    for model in models:
        for warning in dict.fromkeys(model.warnings):
            notes["warning", "yellow", warning].append(model.name)
        if model.reason and model.status is not Status.FAILED:
            notes["unverified", "yellow", model.reason].append(model.name)
    for model in sorted(result.failed, key=lambda model: model.known_failure is None):
        cause = model.reason or "no cause is known"
        cause += f" ({model.known_failure})" if model.known_failure else ""
        notes[*_state(model), cause].append(model.name)

    remarks = _destination_notes(result)
    if notes or remarks:
        terminal.lines([Text()])
    for label, style, message in remarks:
        terminal.paragraph(cell(message), label=cell(f"{label}: ", style))
    for (label, style, message), names in notes.items():
        names = list(dict.fromkeys(names))
        if len(names) == len(models) > 1:
            names = ["every model"]
        elif label == "warning":
            names = [_some(names)]
        for name in names:
            terminal.paragraph(cell(_about(name, message)), label=cell(f"{label}: ", style))


def _raw(key: str, result: JsonValue) -> str:
    """For a pass that does not put its result in words."""
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    if len(text) > _LONGEST_RESULT:
        text = f"{text[:_LONGEST_RESULT]}... (--json has it all)"
    return f"{key} = {text}"


def _destination_notes(result: ZooResult) -> list[tuple[str, str, str]]:
    stale = [model.output or model.name for model in result.models if model.stale]
    lists = [
        ("copied", "cyan", result.copied, ""),
        ("pruned", "cyan", result.pruned, ""),
        ("orphaned", "yellow", result.orphans, "; the source is gone (see --prune)"),
        ("stale", "yellow", stale, "; the build failed, so the earlier output stays"),
    ]
    notes = [(label, style, _some(names) + why) for label, style, names, why in lists if names]
    return notes + [("warning", "yellow", warning) for warning in result.warnings]


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _about(name: str, message: str) -> str:
    """Names the model once, with its folders, also if the message begins with its file's name."""
    for subject in (name, name.rpartition("/")[2]):
        if message.startswith((f"{subject} ", f"{subject}:")):
            return name + message.removeprefix(subject)
    return f"{name}: {message}"


def _opset_advice(models: list[ModelResult]) -> str:
    published = [model for model in models if model.status is not Status.FAILED]
    counts = Counter(model.better_opset for model in published if model.better_opset)
    if not counts:
        return ""
    (opset, count), *lower = sorted(counts.items(), reverse=True)
    first = f"--opset {opset} would fuse more in {figures.plural(count, 'model')}"
    return ", ".join([first, *(f"--opset {opset} in {count}" for opset, count in lower)]) + "."


def _totals(result: ZooResult, arrow: str) -> Text:
    counts = Counter(map(_state, result.models))
    parts = [
        cell(f"{counts[status, style]} {status}", style)
        for status, style in STATUS_STYLES.items()
        if counts[status, style]
    ]
    if counts[_KNOWN]:
        parts.append(cell(figures.plural(counts[_KNOWN], _KNOWN[0]), _KNOWN[1]))
    text = Text(", ").join(parts)
    text.append(f" in {figures.duration(result.seconds)}.")
    published = [model for model in result.models if model.status is not Status.FAILED]
    if published:
        before = sum(model.nodes_before or 0 for model in published)
        after = sum(model.nodes_after or 0 for model in published)
        text.append(f" Nodes {before} {arrow} {after} ({figures.percent_change(before, after)}),")
        before = sum(model.bytes_before or 0 for model in published)
        after = sum(model.bytes_after or 0 for model in published)
        text.append(f" size {figures.percent_change(before, after)}.")
    return text
