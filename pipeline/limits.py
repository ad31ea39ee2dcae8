"""The limits on size and latency. A model over one fails, so its output is not published."""

from collections.abc import Callable

from graphmill.ir import ModelError
from graphmill.planning.limits import parse_latency_limit, parse_size_limit
from graphmill.planning.results import LatencyResult, ModelResult
from graphmill.reports import figures
from graphmill.runtime.errors import RunError
from graphmill.runtime.timing import Timing

_TIMINGS = 3
"""A miss is measured again, since noise alone must not hold an output back."""


def check_size(text: str, result: ModelResult) -> None:
    limit, before, after = parse_size_limit(text), result.bytes_before, result.bytes_after
    assert before is not None and after is not None
    most = int(limit.amount * before if limit.is_share else limit.amount)
    if after > most:
        found = figures.size(after) + (f", {after / before:.0%} of the source" * limit.is_share)
        excess = figures.size(after - most)
        raise ModelError(f"held back: its size is {found}, which is {excess} over the limit {text}")


def check_latency(text: str, measure: Callable[[bool], Timing], result: ModelResult) -> None:
    """`measure` is told whether to run the source too."""
    limit = parse_latency_limit(text)
    for _ in range(_TIMINGS):
        try:
            timing = measure(limit.is_share)
        except RunError as error:
            raise ModelError(f"held back: its latency cannot be measured, since {error}") from error
        milliseconds = timing.seconds * 1000
        result.latency = LatencyResult(
            milliseconds=milliseconds, share=timing.share if limit.is_share else None
        )
        if (timing.share if limit.is_share else milliseconds) <= limit.amount:
            return
    found = figures.milliseconds(milliseconds)
    found += f", {timing.share:.0%} of the source's" * limit.is_share
    raise ModelError(f"held back: its latency is {found}, which is over the limit {text}")
