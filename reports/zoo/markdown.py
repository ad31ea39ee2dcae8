"""Markdown for CI jobs and Prefect's artifacts. Its length has a bound, whatever the zoo's size."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from graphmill.planning.results import ModelResult, PassResult, Status, ZooResult
from graphmill.reports import figures
from graphmill.reports.zoo import wording
from graphmill.reports.zoo.changes import Change
from graphmill.reports.zoo.overview import Overview

_Item = TypeVar("_Item")

_ITEMS = 25
_ROWS = 50
_PASSES = 200
_SECTION_BYTES = 10_000
"""Six sections stay below the 65,536 characters of a comment on GitHub."""
_TEXT_LENGTH = 300
_DETAILS = 5

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Renderers link addresses and mentions after they have dropped the backslashes.
_INSIDE_ADDRESS = re.compile(r"(?<=www)(?=\.)|(?<=http)(?=s?:)|(?<=@)|(?<=#)(?=\d)", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def escape(text: str) -> str:
    """Backslashes, since Prefect's older UI shows HTML entities as they are written."""
    line = _INSIDE_ADDRESS.sub(_WORD_JOINER, wording.shorten(text, _TEXT_LENGTH))
    return _PUNCTUATION.sub(r"\\\g<0>", line)


def markdown_summary(result: ZooResult, previous: ZooResult | None) -> str:
    return summarize(Overview(result, previous))


def summarize(zoo: Overview) -> str:
    result = zoo.result
    counts = ", ".join(f"{count:,} {state}" for state, count in zoo.counts.items())
    totals = f"{counts}. The run of {wording.moment(result.started)} took "
    totals += f"{figures.duration(result.seconds)}."
    if zoo.published:
        nodes, size = (zoo.nodes.before, zoo.nodes.after), (zoo.bytes.before, zoo.bytes.after)
        totals += f" Nodes {wording.counts(*nodes)} (**{figures.percent_change(*nodes)}**),"
        totals += f" size {wording.sizes(*size)} (**{figures.percent_change(*size)}**)."

    def failure(model: ModelResult) -> str:
        remarks = escape("; ".join(zoo.remarks(model)))
        line = f"- **{escape(model.name)}**: {escape(wording.cause(model))}"
        return f"{line} ({remarks})" if remarks else line

    notes = [*result.warnings]
    notes += [f"{model.name}: {note}" for model in result.models for note in model.warnings]
    leftovers = [f"{name}: its source is gone" for name in result.orphans]
    leftovers += [f"{name}: pruned" for name in result.pruned]
    sections = {
        "Failures": _bounded(zoo.failures, failure, _ITEMS),
        "Since the last run": _bounded(zoo.changes, _change, _ITEMS),
        "Models": [
            _row(["Model", "Status", "Nodes", "Size", "Error", "Time"]),
            "|:--|:--|--:|--:|--:|--:|",
            *_bounded(zoo.by_importance(), lambda model: _model_row(zoo, model), _ROWS),
        ],
        "Outputs without a source": _bounded(leftovers, _bullet, _ITEMS),
        "Warnings": _bounded(notes, _bullet, _ITEMS),
    }
    if zoo.previous and not zoo.changes:
        sections["Since the last run"] = ["No interface, status or figure has changed."]
    blocks = [f"## {zoo.headline()}", totals]
    blocks += [f"### {title}\n\n" + "\n".join(lines) for title, lines in sections.items() if lines]
    return "\n\n".join(blocks) + "\n"


def markdown_passes(model: ModelResult) -> str:
    blocks = [f"### {escape(model.name)}"]
    if model.status is Status.FAILED:
        blocks.append(f"**Failed**: {escape(wording.cause(model))}")
    else:
        nodes = wording.counts(model.nodes_before, model.nodes_after)
        size = wording.sizes(model.bytes_before, model.bytes_after)
        blocks.append(f"**{model.status.capitalize()}**. Nodes {nodes}, size {size}.")
    if model.passes:
        steps = list(zip(model.passes, wording.nodes_removed(model), strict=True))
        header = [
            _row(["Pass", "Nodes after", "Change", "Time", "Rules that fired"]),
            "|:--|--:|--:|--:|:--|",
        ]
        blocks.append("\n".join(header + _bounded(steps, lambda step: _pass_row(*step), _PASSES)))
    if warnings := _bounded(model.warnings, _bullet, _ITEMS):
        blocks += ["**Warnings**", "\n".join(warnings)]
    return "\n\n".join(blocks) + "\n"


def _bounded(items: Sequence[_Item], line: Callable[[_Item], str], most: int) -> list[str]:
    lines, room = [], _SECTION_BYTES
    for text in map(line, items[:most]):
        if (room := room - len(text.encode())) < 0:
            break
        lines.append(text)
    if rest := len(items) - len(lines):
        lines += ["", f"*{rest:,} more left out.*"]
    return lines


def _bullet(text: str) -> str:
    return f"- {escape(text.strip())}"


def _change(change: Change) -> str:
    details = [escape(detail) for detail in change.details[:_DETAILS]]
    if rest := len(change.details) - len(details):
        details.append(f"and {rest:,} more")
    line = f"- **{change.kind.capitalize()}**: {escape(change.model)}"
    return f"{line} ({'; '.join(details)})" if details else line


def _model_row(zoo: Overview, model: ModelResult) -> str:
    state = zoo.state(model) + (", stale" if model.stale else "")
    time = figures.duration(model.seconds) if zoo.was_built(model) else ""
    if model.status is Status.FAILED:
        return _row([escape(model.name), f"**{state}**", "", "", "", time])
    nodes = wording.counts(model.nodes_before, model.nodes_after)
    size = wording.sizes(model.bytes_before, model.bytes_after)
    return _row([escape(model.name), state, nodes, size, escape(wording.accuracy(model)), time])


def _pass_row(step: PassResult, removed: int | None) -> str:
    fired = Counter(step.fired).most_common()
    rules = [f"{escape(rule)} ({count:,})" for rule, count in fired[:_DETAILS]]
    if rest := len(fired) - len(rules):
        rules.append(f"and {rest} more")
    return _row(
        [
            escape(step.name),
            "" if step.nodes_after is None else f"{step.nodes_after:,}",
            f"{-removed:+,}" if removed else "",
            "cached" if step.cached else wording.span(step.seconds),
            ", ".join(rules),
        ]
    )


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
