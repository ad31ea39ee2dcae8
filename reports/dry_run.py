"""What a run would do."""

from graphmill.planning.orphans import foresee_orphans
from graphmill.planning.plan import Plan
from graphmill.planning.records import target_name
from graphmill.planning.results import Status
from graphmill.reports.terminal import Terminal, cell


def plan_json(plan: Plan) -> dict[str, object]:
    outputs = {job.name: target_name(job) for job in plan.jobs}
    states: dict[str, tuple[str, str | None]] = {
        model.name: (model.status, model.reason if model.status is Status.FAILED else None)
        for model in plan.settled
    }
    states |= {name: ("would-build", reason) for name, reason in plan.reasons.items()}
    models = [
        {"name": name, "output": outputs.get(name), "status": status, "reason": reason}
        for name, (status, reason) in sorted(states.items())
    ]
    orphans = [{"name": name, "prune": prune} for name, prune in foresee_orphans(plan).items()]
    return {"dry_run": True, "models": models, "orphans": orphans}


def print_plan(terminal: Terminal, plan: Plan) -> None:
    if plan.stale:
        rows = [[cell(name), cell(reason)] for name, reason in sorted(plan.reasons.items())]
        terminal.table(["Model", "Would be built because"], rows)
    failed = [model for model in plan.settled if model.status is Status.FAILED]
    lines = [cell("would fail: ", "red") + cell(f"{m.name}: {m.reason}") for m in failed]
    lines += [
        cell("would prune: " if prune else "its source is gone: ", "yellow") + cell(name)
        for name, prune in foresee_orphans(plan).items()
    ]
    totals = f"{len(plan.stale)} to build, {len(plan.settled) - len(failed)} up to date"
    terminal.lines([*lines, cell(totals, "bold")])
