"""What an input may cost, and what its end means."""

import re
import traceback
from typing import NamedTuple

from graphmill.ir import ModelError
from graphmill.planning.errors import UsageError

_PARTICULARS = re.compile(r"""["'\[(].*["'\])]|\S*/\S*|-?\d+|\b[A-Z][A-Z_\d]{2,}\b""")


class Caps(NamedTuple):
    seconds: float = 5
    """Of CPU time, which a busy machine does not stretch. An idle wait ends at twelve times it."""
    memory: int = 512 << 20
    """Beyond what the process has before its first input."""


class Outcome(NamedTuple):
    kind: str
    summary: str = ""
    """Equal for inputs that end alike."""
    detail: str = ""
    seconds: float = 0
    """Of CPU time. A death counts as the whole cap, so that a run of them ends."""

    @property
    def is_finding(self) -> bool:
        return self.kind not in ("accepted", "refused")


def outcome_of(error: BaseException) -> Outcome:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, MemoryError):
        cause = cause.__context__
    if cause is not None:  # Also behind a refusal: without the cap it would have had the memory.
        return _finding("memory", cause)
    if not isinstance(error, ModelError | UsageError):
        return _finding("exception", error)
    if not (message := str(error)).isprintable() or not message:
        return _finding("message is not one line", error)
    return Outcome("refused", _PARTICULARS.sub("_", message)[:120], message)


def _finding(kind: str, error: BaseException) -> Outcome:
    frames = traceback.extract_tb(error.__traceback__)
    place = [frame for frame in frames if "site-packages" not in frame.filename][-1]
    summary = f"{type(error).__name__} at {place.filename}:{place.lineno}"
    if isinstance(error, AssertionError):
        summary += " " + _PARTICULARS.sub("_", str(error))[:120]
    return Outcome(kind, summary, "".join(traceback.format_exception(error)))
