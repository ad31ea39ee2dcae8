"""Building a model without the rules that go wrong on it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from graphmill.ir import ModelError
from graphmill.passes import MatcherPass, PostconditionError, RuleError, Step, find_pass
from graphmill.passes.framework.context import Record
from graphmill.pipeline.evidence import Evidence
from graphmill.pipeline.failures import one_line
from graphmill.pipeline.recipe import Recipe, make_recipe
from graphmill.pipeline.stages import Runner, judge, transform
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult, Status
from graphmill.runtime.data import Sample
from graphmill.runtime.verdict import Outcome, Verdict

MAX_DISABLED = 5
"""More guilty rules than this suggest a tolerance that is too tight, and each costs a search."""


@dataclass(frozen=True)
class _Fault:
    reason: str
    sample: Sample | None = None
    error: Exception | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class _Culprit:
    name: str
    pass_name: str
    fault: _Fault
    """What is wrong right after its first faulty change."""

    def warning(self) -> str:
        reason = self.fault.reason
        if not issubclass(find_pass(self.name), MatcherPass):
            return f"{reason} after pass {self.name}; published without that pass"
        when = "in" if isinstance(self.fault.error, RuleError) else "after"
        group = "" if self.pass_name == self.name else f" of pass {self.pass_name}"
        return f"{reason} {when} rule {self.name}{group}; published without that rule"


class SafetyNet:
    def __init__(
        self,
        runner: Runner,
        examine: Callable[[Recipe], Verdict | None],
        evidence: Evidence | None = None,
    ) -> None:
        """`examine` exports the runner's model, and verifies it unless verification is off."""
        self._runner = runner
        self._examine = examine
        self._evidence = evidence

    def build(self, options: Options, result: ModelResult, *, alone: bool = True) -> None:
        """The model that was examined last is the one to publish. Raises ModelError if none is."""
        culprits: list[_Culprit] = []
        while True:
            names = [culprit.name for culprit in culprits]
            recipe = make_recipe(_without(options, names), alone=alone)
            outcome = self._attempt(recipe, recipe.steps, result)
            if not isinstance(outcome, _Fault):
                break
            culprit = self._blame(recipe, outcome, result) if len(names) < MAX_DISABLED else None
            if culprit is None or culprit.name in names:
                raise self._failure(outcome, names, recipe, result) from outcome.error
            culprits.append(culprit)
        judge(outcome, options, result)
        result.disabled_rules = names
        result.warnings[:0] = self._warnings(culprits)

    def _attempt(
        self, recipe: Recipe, steps: Sequence[Step], result: ModelResult
    ) -> _Fault | Verdict | None:
        try:
            transform(self._runner, steps, result)
        except RuleError as error:
            return _Fault(one_line(error.problem), error=error)
        except PostconditionError as error:
            if not result.passes:  # The first step validates the source.
                raise
            return _Fault(f"the graph is invalid ({one_line(error.faults[0])})", error=error)
        verdict = self._examine(recipe)
        if verdict and verdict.outcome is Outcome.DIFFERENT:
            return _Fault(verdict.reason or "", verdict.failing_sample, verdict=verdict)
        return verdict

    def _blame(self, recipe: Recipe, fault: _Fault, result: ModelResult) -> _Culprit | None:
        """None if the fault lies with a pass that cannot be left out."""
        steps = recipe.steps
        if isinstance(fault.error, RuleError):
            # Of rules that undo each other, one of a plug-in is the newcomer.
            rule = max(fault.error.rules, key=_is_plugin)
            return _culprit(steps[len(result.passes)], fault.error.pass_name, rule, fault)

        unchecked = [step.model_copy(update={"checked": False}) for step in steps]
        essential = [any(part.is_essential() for part in step.passes()) for step in steps]

        check = Step.of("validate")

        def limited(place: int, changes: int | None) -> Step:
            return unchecked[place].model_copy(update={"max_changes": changes})

        @cache
        def fault_at(place: int, changes: int | None = None) -> _Fault | None:
            """Of the model on which the optimizations stop here, after so many changes."""
            later = [limited(n, 0) for n in range(place + 1, len(steps)) if essential[n]]
            trial = [*unchecked[:place], limited(place, changes), check, *later, check]
            try:
                outcome = self._attempt(recipe, trial, _scratch())
            except ModelError:  # An essential pass may refuse a model that is not simplified yet.
                return None
            return outcome if isinstance(outcome, _Fault) else None

        def record_at(place: int, changes: int | None = None) -> Record:
            transform(self._runner, unchecked[:place], _scratch())
            return self._runner.run_step(limited(place, changes)).record

        # A step that raised has no entry in the result.
        changed = [done.changed for done in result.passes] + [True]
        suspects = [n for n in range(len(steps))[: len(changed)] if changed[n]]
        found = bisect_left(suspects, True, key=lambda place: bool(fault_at(place)))
        if found == len(suspects) or (found == 0 and fault_at(suspects[0], 0)):
            return None
        place = suspects[found]
        total = record_at(place).changes
        first = bisect_left(range(total), True, lo=1, key=lambda n: bool(fault_at(place, n)))
        changes = first if first < total else None
        last = record_at(place, changes).last_change
        return last and _culprit(steps[place], *last, fault_at(place, changes) or fault)

    def _warnings(self, culprits: list[_Culprit]) -> list[str]:
        """The first sample and the first traceback are kept."""
        lines = [culprit.warning() for culprit in culprits]
        if self._evidence is None:
            return lines
        kept: set[str] = set()
        for index, fault in enumerate(culprit.fault for culprit in culprits):
            if fault.sample is not None and "sample" not in kept:
                what, path = "sample", self._evidence.keep_sample(fault.sample)
            elif fault.error and fault.error.__cause__ and "traceback" not in kept:
                what, path = "traceback", self._evidence.keep_traceback(fault.error.__cause__)
            else:
                continue
            kept.add(what)
            if path and self._evidence.job.destination_url:
                lines[index] += f"; the {what} is in {path}"
            elif path:  # Warnings are recorded, and a destination may move.
                place = path.relative_to(self._evidence.job.destination).as_posix()
                lines[index] += f"; the {what} is in the destination's {place}"
        return lines

    def _failure(
        self, fault: _Fault, disabled: list[str], recipe: Recipe, result: ModelResult
    ) -> ModelError:
        reason = fault.reason if fault.error is None else str(fault.error)
        if disabled:
            reason += f", even without {', '.join(disabled)}"
        if self._evidence and fault.sample and (path := self._evidence.keep_sample(fault.sample)):
            reason += f"; the sample is in {path}"
        if fault.verdict is not None:
            reason += recipe.advice()
            result.max_error, result.errors = fault.verdict.max_error, fault.verdict.errors
            result.warnings += fault.verdict.warnings
        return ModelError(reason)


def _culprit(step: Step, pass_name: str, rule: str, fault: _Fault) -> _Culprit | None:
    """A pass that runs rules of its own, which no switch reaches, answers for them."""
    parts = {part.type_info.name: part for part in step.passes()}
    if pass_name not in parts:
        pass_name = step.name
    if parts[pass_name].is_essential():
        return None
    return _Culprit(rule if rule in parts else pass_name, pass_name, fault)


def _without(options: Options, names: list[str]) -> Options:
    enable = tuple(name for name in options.enable if find_pass(name).type_info.name not in names)
    return options.model_copy(update={"enable": enable, "disable": (*options.disable, *names)})


def _is_plugin(rule: str) -> bool:
    return not find_pass(rule).__module__.startswith("graphmill.")


def _scratch() -> ModelResult:
    return ModelResult(name="", status=Status.FAILED)
