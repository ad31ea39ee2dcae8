"""Copying tokenizers, configs and the like into the destination."""

import os
import shutil
from functools import cache
from pathlib import Path

from graphmill.planning.companion_search import Family, Findings, find_companions
from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.destinations.stages import open_stage
from graphmill.planning.errors import PublishError
from graphmill.planning.fingerprints import Fingerprint, fingerprint
from graphmill.planning.ledger import CompanionClaim, Ledger
from graphmill.planning.plan import Plan
from graphmill.planning.records import read_record
from graphmill.planning.results import ZooResult

_RESERVED = ("report.html", STATE_FOLDER)


def copy_companions(plan: Plan, ledger: Ledger, result: ZooResult) -> list[str]:
    """Bring them up to date, and return those of earlier runs whose source is gone.

    A file that cannot be copied gets a warning in the result. Raises OSError for all else.
    """
    found = find_companions(plan)
    patterns = {pattern for job in plan.jobs for pattern in job.options.copy}
    for pattern in sorted(patterns - found.matched):
        result.warnings.append(f'--copy "{pattern}" matches no companion file')
    if found.files:
        _Copier(plan, ledger, result).copy(found)
    return _orphans(plan, ledger, found)


def gone_companions(plan: Plan, ledger: Ledger) -> list[str]:
    """What `copy_companions` would return. Raises OSError."""
    return _orphans(plan, ledger, find_companions(plan))


class _Copier:
    def __init__(self, plan: Plan, ledger: Ledger, result: ZooResult) -> None:
        self._destination = plan.destination
        self._ledger = ledger
        self._result = result
        failed = {model.name for model in result.failed}
        self._is_ready = cache(lambda family: any(job.name not in failed for job in family.jobs))
        self._data_of = cache(_external_data)

    def copy(self, found: Findings) -> None:
        due: dict[str, tuple[Path, CompanionClaim]] = {}
        for name, sources in sorted(found.files.items()):
            try:
                if change := self._examine(name, sources):
                    due[name] = change
            except (OSError, PublishError) as error:
                self._refuse(name, error)
        if not due:
            return
        # Claimed first, so that a run which is killed leaves no file that looks like the user's.
        self._ledger.companions |= {name: claim for name, (_, claim) in due.items()}
        self._ledger.save()
        for name, (source, claim) in due.items():
            try:
                self._put(name, source, claim)
            except (OSError, PublishError) as error:
                self._refuse(name, error)

    def _examine(
        self, name: str, sources: dict[str, list[Family]]
    ) -> tuple[Path, CompanionClaim] | None:
        """The file to copy and the claim to make, if the destination lacks its content."""
        source, families = min(sources.items())
        # An old model must not get the tokenizer of a new one.
        if not any(map(self._is_ready, families)):
            return None
        if name.encode(errors="replace").decode() != name:
            raise PublishError("its name is not valid Unicode; rename it")
        earlier, path = self._ledger.companions.get(name), Path(source)
        if earlier is None and any(path in self._data_of(family) for family in families):
            return None
        if name.partition("/")[0] in _RESERVED:
            raise PublishError("graphmill uses that name")
        original = fingerprint(path, earlier.original if earlier else None)
        for other in sources.keys() - {source}:
            if fingerprint(Path(other)).digest != original.digest:
                raise PublishError(f"{source} and {other} differ; give their outputs two folders")

        present = self._own_copy(name, earlier)
        wanted = Fingerprint(original.digest)
        if present is None and self._destination.exists(name):
            if self._destination.confirm(name, wanted):
                return None
            raise PublishError("a file that graphmill did not write is in its place; remove that")
        is_current = present is not None and present.digest == wanted.digest
        claim = CompanionClaim(
            owner=self._ledger.owner,
            source=self._ledger.relative(source),
            model=families[0].model,
            original=original,
            copies=tuple(filter(None, (present, None if is_current else wanted))),
        )
        if is_current:
            self._ledger.companions[name] = claim
            return None
        return path, claim

    def _own_copy(self, name: str, claim: CompanionClaim | None) -> Fingerprint | None:
        copies = (self._destination.confirm(name, copy) for copy in (claim.copies if claim else ()))
        return next(filter(None, copies), None)

    def _put(self, name: str, source: Path, claim: CompanionClaim) -> None:
        """From a snapshot, since whoever writes the source may not have finished."""
        wanted = claim.copies[-1]
        with open_stage(self._destination.folder) as stage:
            snapshot = shutil.copyfile(source, stage / "companion")
            if fingerprint(snapshot).digest != wanted.digest:
                raise PublishError("it changed while it was being copied; run again")
            self._destination.put(name, snapshot)
        self._ledger.companions[name] = claim.model_copy(update={"copies": (wanted,)})
        self._result.copied.append(name)

    def _refuse(self, name: str, error: OSError | PublishError) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        line = f"{name} is not copied: {cause}"
        self._result.warnings.append(line.encode(errors="backslashreplace").decode())


def _external_data(family: Family) -> set[Path]:
    """The sources' weights, which a wide glob matches too."""
    records = ((job, read_record(job)) for job in family.jobs)
    return {
        Path(os.path.normpath(job.source.parent / name))
        for job, record in records
        for name in (record.source_data if record else ())
    }


def _orphans(plan: Plan, ledger: Ledger, found: Findings) -> list[str]:
    """A companion that this run was merely not asked to copy is none."""
    is_whole, orphans = len(plan.jobs) == len(plan.targets), []
    for name, claim in list(ledger.companions.items()):
        if claim.owner != ledger.owner or name in found.files:
            continue
        is_unused = is_whole and claim.model is not None and claim.model not in plan.targets
        if is_unused or _is_gone(ledger.absolute(claim)):
            if plan.destination.exists(name):
                orphans.append(name)
            else:
                del ledger.companions[name]
    return orphans


def _is_gone(source: str) -> bool:
    """What cannot be looked at may still be there."""
    try:
        os.lstat(source)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
