"""The facts that both the page and the Markdown summary begin with."""

from collections import Counter
from dataclasses import dataclass

from graphmill.planning.results import ModelResult, Status, ZooResult
from graphmill.reports.zoo.changes import Change, Kind, find_changes, is_unverified

_STATES = ("failed", "known failure", "unverified", "verified", "up-to-date", "not run")


@dataclass(frozen=True)
class Total:
    before: int
    after: int


class Overview:
    """The whole zoo after a run. Models that it did not select are as the last run saw them."""

    def __init__(self, result: ZooResult, previous: ZooResult | None) -> None:
        self.result, self.previous = result, previous
        earlier = previous.models if previous else []
        left_out, ran = set(result.left_out), {model.name for model in result.models}
        carried = [m for m in earlier if (m.output or m.name) in left_out and m.name not in ran]
        self.carried = {model.name for model in carried}
        self.models = [*result.models, *carried]
        self.changes: list[Change] = find_changes(earlier, self.models) if previous else []
        self.broken = {change.model for change in self.changes if change.kind is Kind.BROKE}

        self.failures = sorted(
            (model for model in self.models if model.status is Status.FAILED),
            key=lambda m: (m.known_failure is not None, m.name not in self.broken, m.name),
        )
        self.published = [model for model in self.models if model.status is not Status.FAILED]
        self.nodes = Total(
            sum(model.nodes_before or 0 for model in self.published),
            sum(model.nodes_after or 0 for model in self.published),
        )
        self.bytes = Total(
            sum(model.bytes_before or 0 for model in self.published),
            sum(model.bytes_after or 0 for model in self.published),
        )
        counts = Counter(map(self.state, self.models))
        self.counts = {state: counts[state] for state in _STATES if counts[state]}

    def state(self, model: ModelResult) -> str:
        """A failure stays in sight until it is mended, whichever models a run selects."""
        if model.status is Status.FAILED:
            return "failed" if model.known_failure is None else "known failure"
        if is_unverified(model):
            return "unverified"
        return "not run" if model.name in self.carried else model.status.value

    def headline(self) -> str:
        total = len(self.models)
        noun = "model" if total == 1 else "models"
        if failed := self.counts.get("failed"):
            return f"{failed:,} of {total:,} {noun} failed"
        if not total:
            return "The zoo has no models"
        if self.failures:
            return f"{len(self.published):,} of {total:,} {noun} ready; the failures are known"
        return "The model is ready" if total == 1 else f"All {total:,} models are ready"

    def by_importance(self) -> list[ModelResult]:
        """Failures, changed models, those that were built, and then the rest, the largest first."""
        failures = {model.name: rank for rank, model in enumerate(self.failures)}
        changed = {change.model for change in self.changes}
        return sorted(
            self.models,
            key=lambda model: (
                failures.get(model.name, len(failures)),
                model.name not in changed,
                not self.was_built(model),
                -(model.nodes_before or 0),
                model.name,
            ),
        )

    def was_built(self, model: ModelResult) -> bool:
        """Whether this run worked on it, with whatever outcome."""
        return model.status is not Status.UP_TO_DATE and model.name not in self.carried

    def remarks(self, model: ModelResult) -> list[str]:
        """What a reader should know about a failure besides its cause."""
        remarks = {
            "new in this run": model.name in self.broken,
            f"known: {model.known_failure}": model.known_failure is not None,
            "stale: an earlier output stands": model.stale,
            "not tried in this run": model.name in self.carried,
        }
        return [remark for remark, holds in remarks.items() if holds]
