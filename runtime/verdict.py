"""What verification is asked, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from graphmill.formats.import_options import DEFAULT_IMPORT, ImportOptions
from graphmill.runtime.data import Sample
from graphmill.runtime.session import CPU


@dataclass(frozen=True, kw_only=True)
class Settings:
    rtol: float | None = None
    atol: float | None = None
    """None is the default for the element type."""
    seed: int = 0
    """For synthesized samples and random operators."""
    provider: str = CPU
    threads: int = 1
    reading: ImportOptions = DEFAULT_IMPORT


class Outcome(StrEnum):
    EQUAL = "equal"
    DIFFERENT = "different"
    """The result is invalid, has another interface, does not run, or gives other outputs."""
    NOT_COMPARED = "not compared"
    """The source does not run, or its outputs prove nothing."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str | None = None
    """One line, unless the models are equal."""
    errors: dict[str, float] = field(default_factory=dict)
    """Each output's largest difference, as a share of its largest magnitude. An output is left
    out where no number measures its fault, such as another shape."""
    warnings: list[str] = field(default_factory=list)
    failing_sample: Sample | None = None

    @property
    def max_error(self) -> float | None:
        return max(self.errors.values(), default=None)
