"""How the reports of a zoo put a model's facts. All of it is plain text, still to be escaped."""

from datetime import UTC, datetime

from graphmill.planning.results import ModelResult
from graphmill.reports import figures
from graphmill.reports.terminal import printable


def shorten(text: str, length: int) -> str:
    """One line. The middle goes, since names differ at their ends and causes end in advice."""
    line = text if text.isprintable() else printable(text)
    return line if len(line) <= length else f"{line[: length // 2]}…{line[-length // 2 + 1 :]}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else figures.duration(seconds)


def counts(before: int | None, after: int | None) -> str:
    return "" if before is None or after is None else f"{before:,} → {after:,}"


def sizes(before: int | None, after: int | None) -> str:
    return "" if before is None or after is None else figures.size_change(before, after, "→")


def accuracy(model: ModelResult) -> str:
    """The error of a lossy model is that of its precision, not that of its rewrites."""
    if low := model.low_precision:
        return low.precision if low.sqnr is None else f"{low.sqnr:.1f} dB"
    return "" if model.max_error is None else figures.error(model.max_error)


def cause(model: ModelResult) -> str:
    return model.reason or "no cause is known"


def nodes_removed(model: ModelResult) -> list[int | None]:
    """By each of the model's passes. It is negative for one that adds nodes."""
    removed, nodes = [], model.nodes_before
    for step in model.passes:
        after = step.nodes_after
        removed.append(None if nodes is None or after is None else nodes - after)
        nodes = nodes if after is None else after
    return removed
