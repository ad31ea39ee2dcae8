"""Files of the destination whose source is gone: finding them, and removing them on request."""

import os
from functools import cache
from pathlib import Path

from graphmill.planning.companions import gone_companions
from graphmill.planning.destinations.base import is_inside
from graphmill.planning.destinations.record import Record
from graphmill.planning.ledger import Claim, Ledger
from graphmill.planning.plan import Plan
from graphmill.planning.remote.urls import is_url
from graphmill.planning.results import ZooResult
from graphmill.planning.selection import is_selected
from graphmill.planning.sources import file_id


def settle_orphans(plan: Plan, ledger: Ledger, companions: list[str], result: ZooResult) -> None:
    """Lists each in the result as an orphan or as pruned. `companions` are those that are gone."""
    outputs = _orphaned_outputs(plan, ledger)
    pruner = _Pruner(plan, ledger) if plan.options.prune and (outputs or companions) else None
    for name in sorted([*outputs, *companions]):
        is_pruned = False
        if pruner and _is_to_be_pruned(name, plan):
            refusal = pruner.prune(name, outputs.get(name))
            is_pruned = refusal is None
            if refusal:
                result.warnings.append(f"{name} is not pruned: {refusal}")
        (result.pruned if is_pruned else result.orphans).append(name)


def foresee_orphans(plan: Plan) -> dict[str, bool]:
    """Whether the run would try to prune each, by its name. Changes nothing. Raises OSError."""
    if not plan.is_zoo:
        return {}
    ledger = Ledger(plan)
    names = sorted([*_orphaned_outputs(plan, ledger), *gone_companions(plan, ledger)])
    return {name: _is_to_be_pruned(name, plan) for name in names}


def _is_to_be_pruned(name: str, plan: Plan) -> bool:
    return plan.options.prune and is_selected(name, plan.options) and not plan.options.failed


def _orphaned_outputs(plan: Plan, ledger: Ledger) -> dict[str, Record]:
    """Also drops the claims to what has vanished or is now someone else's."""
    destination, found = plan.destination, {}
    gone = [
        name
        for name, claim in ledger.outputs.items()
        if claim.owner == ledger.owner and name not in plan.targets
    ]
    spellings = {name.casefold(): name for name in plan.targets} if gone else {}
    for name in gone:
        record = destination.record(name)
        if (
            record is not None
            and record.result.source_digest == ledger.outputs[name].digest
            and any(map(destination.exists, record.outputs()))
            and not _is_one_file(destination.folder, name, spellings.get(name.casefold()))
        ):
            found[name] = record
        else:
            del ledger.outputs[name]
    return found


class _Pruner:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._destination = plan.destination
        self._ledger = ledger
        self._sources = set(map(file_id, plan.sources)) - {None}
        self._seems_unmounted = cache(_seems_unmounted)

    def prune(self, name: str, record: Record | None) -> str | None:
        """Why the file stays, or None if it is removed. A companion has no record."""
        claims = self._ledger.outputs if record else self._ledger.companions
        if folder := self._missing_folder(claims[name]):
            return f"{folder} is empty and may not be mounted; remove that folder if it is not used"
        if file_id(self._destination.folder / name) in self._sources:
            return "it is a source of this zoo"
        try:
            is_removed = self._destination.withdraw(record) if record else self._remove(name)
        except OSError as error:
            return str(error.strerror)
        if not is_removed:
            return "it has changed since graphmill wrote it; remove it yourself"
        del claims[name]
        return None

    def _remove(self, name: str) -> bool:
        destination, copies = self._destination, self._ledger.companions[name].copies
        with destination.lock():
            is_ours = is_inside(name) and any(destination.confirm(name, copy) for copy in copies)
            if is_ours:
                destination.remove(name)
        return is_ours

    def _missing_folder(self, claim: Claim) -> Path | None:
        if is_url(source := self._ledger.absolute(claim)):
            return None
        nearest = next((path for path in Path(source).parents if os.path.lexists(path)), None)
        return nearest if nearest and self._seems_unmounted(nearest) else None


def _seems_unmounted(folder: Path) -> bool:
    """It is empty, unreadable, or a link that leads nowhere."""
    try:
        with os.scandir(folder) as entries:
            return not any(entries)
    except OSError:
        return True


def _is_one_file(folder: Path, name: str, other: str | None) -> bool:
    """Some file systems ignore case, so a renamed model may still have its old name's file."""
    identity = file_id(folder / name)
    return other is not None and identity is not None and identity == file_id(folder / other)
