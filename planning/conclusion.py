"""What is left to do once the models are built: marks, companions, pruning, the run's record."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphmill.planning.companions import copy_companions
from graphmill.planning.entries import output_name
from graphmill.planning.job import Job
from graphmill.planning.ledger import Ledger, OutputClaim, has_ledger, owner_of
from graphmill.planning.orphans import settle_orphans
from graphmill.planning.plan import Plan
from graphmill.planning.records import target_name
from graphmill.planning.results import ModelResult, Status, ZooResult
from graphmill.planning.runs import RunBook, RunRecord


def conclude(
    plan: Plan, built: list[ModelResult], earlier: RunRecord | None, *, record_run: bool = True
) -> ZooResult:
    """`built` has a result for each stale job. They are published, so faults here only warn."""
    models = sorted([*plan.settled, *built], key=lambda model: model.name)
    result = ZooResult(models=models, started=plan.started)
    if plan.options.prune and not plan.is_zoo:
        result.warnings.append("--prune removes nothing, since the source is a single file")
    jobs = {job.name: job for job in plan.jobs}
    pairs = [(jobs[model.name], model) for model in models if model.name in jobs]
    for job, model in pairs:
        _mark(plan, job, model)
    with _warning(result, "look after companion files and orphans"):
        _keep_ledger(plan, pairs, result)
    result.seconds = time.perf_counter() - plan.clock
    if plan.is_zoo and record_run:
        book = RunBook(earlier, owner_of(plan), result, lambda name: _has(plan, name))
        result.left_out = [model.output or model.name for model in book.others]
        with _warning(result, "record the run"):
            book.save(plan.destination)
    return result


def _mark(plan: Plan, job: Job, model: ModelResult) -> None:
    destination, output = plan.destination, target_name(job)
    is_failed = model.status is Status.FAILED
    try:
        standing = destination.record(output) if is_failed and destination.exists(output) else None
    except OSError:  # The model's own failure already tells of the destination's.
        standing = None
    if standing:  # So that a model which is mended later is compared with what callers had.
        model.interface_after = standing.result.interface_after
    model.stale = standing is not None
    model.built_because = plan.reasons.get(job.name)
    model.output = output if model.stale or not is_failed else None
    model.known_failure = job.known_failure
    if job.known_failure is not None and not is_failed:
        line = f"it passes, so remove its known_failure from the manifest ({job.known_failure})"
        model.warnings = [*model.warnings, line]


def _keep_ledger(plan: Plan, pairs: list[tuple[Job, ModelResult]], result: ZooResult) -> None:
    """A single file needs none, unless it has companions or lands among a zoo's outputs."""
    if not (plan.is_zoo or plan.options.copy or has_ledger(plan.destination)):
        return
    ledger = Ledger(plan)
    for job, model in pairs:
        if model.output and not model.stale:
            source = ledger.relative(job.place)
            claim = OutputClaim(owner=ledger.owner, source=source, digest=model.source_digest)
            ledger.outputs[model.output] = claim
    try:
        gone = copy_companions(plan, ledger, result)
        if plan.is_zoo:
            settle_orphans(plan, ledger, gone, result)
    finally:
        ledger.save()


def _has(plan: Plan, model: str) -> bool:
    return model in plan.targets or output_name(model) in plan.targets


@contextmanager
def _warning(result: ZooResult, purpose: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        result.warnings.append(f"could not {purpose}: {cause}")
