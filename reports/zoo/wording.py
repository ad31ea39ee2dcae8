"""How the reports of a zoo put a model's facts. All of it is plain text, still to be escaped."""

from datetime import UTC, datetime

from graphmill.planning.results import ModelResult, PrecisionResult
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


def precision(low: PrecisionResult) -> str:
    facts = []
    if low.sqnr is not None:
        kind = "held-out sample" if low.held_out else "sample"
        facts.append(f"SQNR {low.sqnr:.1f} dB on {figures.plural(low.samples, kind)}")
    if low.metric_before is not None and low.metric_after is not None:
        facts.append(f"metric {low.metric_before:.4g} → {low.metric_after:.4g}")
    for name, share in (("size", low.size), ("latency", low.latency)):
        if share is not None:
            facts.append(f"{share:.0%} of the float model's {name}")
    if integer := sum(kernel.integer for kernel in low.kernels):
        facts.append(f"{integer} of {len(low.kernels)} kernels on integers")
    if low.returned:
        facts.append(f"{figures.plural(len(low.returned), 'layer')} returned to float")
    return ", ".join(facts)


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
