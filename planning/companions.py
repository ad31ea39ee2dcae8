"""Copying tokenizers, configs and the like into the destination."""

import os
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

from graphmill.planning.companion_search import (
    Family,
    Findings,
    find_companions,
    is_folder,
    place_from,
)
from graphmill.planning.destinations.record import OWN_NAMES
from graphmill.planning.destinations.stages import open_stage
from graphmill.planning.errors import PublishError
from graphmill.planning.fingerprints import Fingerprint, fingerprint
from graphmill.planning.ledger import CompanionClaim, Ledger
from graphmill.planning.plan import Plan
from graphmill.planning.records import read_record
from graphmill.planning.remote.downloads import fetch_file
from graphmill.planning.remote.retries import retrying
from graphmill.planning.remote.store import RemoteFile
from graphmill.planning.remote.urls import is_url, split_url
from graphmill.planning.results import ZooResult


def copy_companions(plan: Plan, ledger: Ledger, result: ZooResult) -> list[str]:
    """Bring them up to date, and return those of earlier runs whose source is gone.

    A file that cannot be copied gets a warning in the result. Raises OSError for all else.
    """
    found = find_companions(plan)
    if plan.is_whole or is_folder(plan):  # Or else a glob may be meant for another model.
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
        self._plan = plan
        self._destination = plan.destination
        self._ledger = ledger
        self._result = result
        failed = {model.name for model in result.failed}
        self._is_ready = cache(lambda family: any(job.name not in failed for job in family.jobs))
        self._data_of = cache(_external_data)

    def copy(self, found: Findings) -> None:
        due: dict[str, tuple[str, CompanionClaim]] = {}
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
    ) -> tuple[str, CompanionClaim] | None:
        """The file to copy and the claim to make, if the destination lacks its content."""
        source, families = min(sources.items())
        # An old model must not get the tokenizer of a new one.
        if not any(map(self._is_ready, families)):
            return None
        earlier = self._ledger.companions.get(name)
        if earlier is None and any(source in self._data_of(family) for family in families):
            return None
        if name.partition("/")[0].lower() in OWN_NAMES:
            raise PublishError("graphmill uses that name")
        is_same = earlier is not None and earlier.source == self._ledger.relative(source)
        original = self._fingerprint(source, earlier.original if earlier and is_same else None)
        for other in sources.keys() - {source}:
            if self._fingerprint(other, None).digest != original.digest:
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
        return source, claim

    def _fingerprint(self, source: str, known: Fingerprint | None) -> Fingerprint:
        """A remote file is not fetched while its version is the known one."""
        if not is_url(source):
            return fingerprint(Path(source), known)
        if known and known.version == self._listed(source).version:
            return known
        return replace(self._fetch(source)[1], stamp=None)

    def _fetch(self, url: str) -> tuple[Path, Fingerprint]:
        return retrying(lambda: fetch_file(self._listed(url), self._plan.options))

    def _listed(self, url: str) -> RemoteFile:
        file = self._plan.catalogue.seen(split_url(url))
        assert file is not None
        return file

    def _own_copy(self, name: str, claim: CompanionClaim | None) -> Fingerprint | None:
        copies = (self._destination.confirm(name, copy) for copy in (claim.copies if claim else ()))
        return next(filter(None, copies), None)

    def _put(self, name: str, source: str, claim: CompanionClaim) -> None:
        """From a snapshot, since whoever writes the source may not have finished."""
        wanted = claim.copies[-1]
        path = self._fetch(source)[0] if is_url(source) else source
        with open_stage(self._destination.folder) as stage:
            snapshot = shutil.copyfile(path, stage / "companion")
            if fingerprint(snapshot).digest != wanted.digest:
                raise PublishError("it changed while it was being copied; run again")
            self._destination.put(name, snapshot)
        self._ledger.companions[name] = claim.model_copy(update={"copies": (wanted,)})
        self._result.copied.append(name)

    def _refuse(self, name: str, error: OSError | PublishError) -> None:
        cause = error.strerror if isinstance(error, OSError) else error
        line = f"{name} is not copied: {cause}"
        self._result.warnings.append(line.encode(errors="backslashreplace").decode())


def _external_data(family: Family) -> set[str]:
    """The sources' weights, which a wide glob matches too."""
    records = ((job, read_record(job)) for job in family.jobs)
    return {
        place_from(job.place, f"../{name}")
        for job, record in records
        for name in (record.source_data if record else ())
    }


def _orphans(plan: Plan, ledger: Ledger, found: Findings) -> list[str]:
    """A companion that this run was merely not asked to copy is none."""
    orphans = []
    for name, claim in list(ledger.companions.items()):
        if claim.owner != ledger.owner or name in found.files:
            continue
        is_unused = plan.is_whole and claim.model is not None and claim.model not in plan.targets
        if is_unused or _is_gone(plan, ledger.absolute(claim)):
            if plan.destination.exists(name):
                orphans.append(name)
            else:
                del ledger.companions[name]
    return orphans


def _is_gone(plan: Plan, source: str) -> bool:
    """What cannot be looked at may still be there."""
    if is_url(source):
        return plan.catalogue.find(split_url(source)) is None
    try:
        os.lstat(source)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
