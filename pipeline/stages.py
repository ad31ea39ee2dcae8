"""The stages that every model goes through, whether it is a file or a message in memory."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from graphmill.formats.import_options import ImportOptions
from graphmill.ir import Graph, ModelError
from graphmill.passes import Step
from graphmill.passes.framework.context import Record
from graphmill.passes.opsets.advice import better_opset
from graphmill.pipeline.child import report
from graphmill.pipeline.recipe import make_recipe, precision_steps
from graphmill.planning.errors import UsageError
from graphmill.planning.options import IMPORT_OPTIONS, Options
from graphmill.planning.results import Declined, ModelResult, PassResult, RuleResult, Status
from graphmill.runtime.data import Sample
from graphmill.runtime.libraries import using_libraries
from graphmill.runtime.session import CPU, check_libraries, check_provider
from graphmill.runtime.verdict import Outcome, Settings, Verdict

T = TypeVar("T")


@dataclass(frozen=True)
class StepOutcome:
    record: Record
    operators: dict[str, int]
    """Those of the model after the step."""
    cached: bool = False


class Runner(Protocol):
    """Holds one model and does the pipeline's work on it: in memory, or as cached tasks."""

    def load(self) -> dict[str, int]:
        """Import the source, or start from it again, and count its operators."""

    def run_step(self, step: Step) -> StepOutcome: ...

    def export(self, write: Callable[[Graph], T]) -> T:
        """Hand the graph over as it is now, and let go of it."""

    def bookmark(self) -> None:
        """Remember the graph as it is now."""

    def resume(self, samples: Sequence[Sample]) -> None:
        """Go back to that graph. The steps that follow calibrate on these samples."""

    def perform(self, name: str, action: Callable[[], T]) -> T:
        """Do something that needs no graph and is never cached."""


def check_options(options: Options) -> None:
    """Raises UsageError for what would fail every model alike."""
    make_recipe(options)
    if options.precision:
        precision_steps(options)
    try:
        # onnxruntime always has the CPU, and a run may never need to import it.
        if options.verify and options.provider != CPU:
            check_provider(options.provider)
        with using_libraries(options.custom_ops_library):
            check_libraries()
    except ModelError as error:
        raise UsageError(str(error)) from None


def check_all_options(checks: Mapping[Options, str | None]) -> None:
    """An error starts with the place that its options come from, if they have one."""
    for options, origin in checks.items():
        try:
            check_options(options)
        except UsageError as error:
            raise UsageError(f"{origin}: {error}" if origin else str(error)) from None


def transform(runner: Runner, steps: Iterable[Step], result: ModelResult) -> None:
    """Import the model and run the steps, noting in `result` what happens, and nothing earlier."""
    result.passes, result.rules, result.warnings = [], {}, []
    operators = result.operators_before = runner.load()
    result.nodes_before = sum(operators.values())
    result.operators_after, result.nodes_after = operators, result.nodes_before
    run_steps(runner, steps, result)
    declined = [step.declined for step in result.passes]
    result.better_opset = better_opset(declined, result.operators_after)


def run_steps(runner: Runner, steps: Iterable[Step], result: ModelResult) -> None:
    """Go on from the runner's graph, and add to what `result` holds."""
    for step in steps:
        report(step.name)
        start = time.perf_counter()
        outcome = runner.run_step(step)
        record, operators = outcome.record, outcome.operators
        result.passes.append(
            PassResult(
                name=step.name,
                seconds=time.perf_counter() - start,
                cached=outcome.cached,
                nodes_after=sum(operators.values()),
                **record.model_dump(include=set(PassResult.model_fields)),
            )
        )
        _tally(result.rules, record)
        warn(result, record.notes)
        result.operators_after, result.nodes_after = operators, sum(operators.values())


def _tally(rules: dict[str, RuleResult], record: Record) -> None:
    for name in rules.keys() & record.tried:
        rules[name].declined = []
        if not rules[name].fired:
            del rules[name]
    for name, count in record.fired.items():
        rules.setdefault(name, RuleResult()).fired += count
    for name, reasons in record.declined.items():
        rules.setdefault(name, RuleResult()).declined = [
            Declined(reason=reason, nodes=nodes, example=record.examples[name][reason])
            for reason, nodes in sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
        ]


def settings_of(options: Options, threads: int) -> Settings:
    shared = options.model_dump(include={"rtol", "atol", "seed", "provider"})
    return Settings(threads=threads, reading=import_options_of(options), **shared)


def import_options_of(options: Options) -> ImportOptions:
    return ImportOptions(**options.model_dump(include=set(IMPORT_OPTIONS)))


def judge(verdict: Verdict | None, options: Options, result: ModelResult) -> None:
    """Set the status, or raise ModelError. No verdict means that verification is off."""
    verdict = verdict or Verdict(Outcome.NOT_COMPARED, "verification is off")
    result.max_error, result.errors = verdict.max_error, verdict.errors
    warn(result, verdict.warnings)
    if verdict.outcome is Outcome.DIFFERENT:
        raise ModelError(verdict.reason)
    if verdict.outcome is Outcome.EQUAL:
        result.status = Status.VERIFIED
    elif options.strict:
        raise ModelError(f"not verified, which --strict refuses: {verdict.reason}")
    else:
        result.status, result.reason = Status.UNVERIFIED, verdict.reason


def warn(result: ModelResult, lines: list[str]) -> None:
    result.warnings = list(dict.fromkeys([*result.warnings, *lines]))
