"""Which source each file of a destination came from, so that a run removes only its own."""

import os
from typing import Literal, TypeVar

from blake3 import blake3
from pydantic import BaseModel

from graphmill.planning.destinations import Destination
from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.fingerprints import Fingerprint
from graphmill.planning.names import SourcePlace
from graphmill.planning.plan import Plan
from graphmill.planning.remote.urls import is_url, parse_url

T = TypeVar("T")

_NAME = f"{STATE_FOLDER}/ledger.json"


class Claim(BaseModel, frozen=True):
    owner: str
    source: SourcePlace
    """The file's path relative to the source's folder, or its URL."""


class OutputClaim(Claim, frozen=True):
    digest: str | None
    """Of the source. An output that has since been built from another is not the owner's."""


class CompanionClaim(Claim, frozen=True):
    model: str | None
    """The output that it came with, unless the source is a folder."""
    original: Fingerprint
    copies: tuple[Fingerprint, ...]
    """What graphmill put there. While it is being replaced, that is the old or the new file."""


class _Content(BaseModel):
    format_version: Literal[1] = 1
    outputs: dict[str, OutputClaim] = {}
    companions: dict[str, CompanionClaim] = {}


class Ledger:
    """Claims by their names in the destination. The source that last had a file owns it."""

    def __init__(self, plan: Plan) -> None:
        """Raises OSError."""
        self.owner = owner_of(plan)
        self._root = str(plan.root)
        self._destination = plan.destination
        self._saved = _read(plan.destination)
        self.outputs = dict(self._saved.outputs)
        self.companions = dict(self._saved.companions)

    def relative(self, source: str) -> str:
        if is_url(source):
            return source
        inner = source.removeprefix(self._root + os.sep)
        return (inner if inner != source else _relative(source, self._root)).replace(os.sep, "/")

    def absolute(self, claim: Claim) -> str:
        if is_url(claim.source):
            return claim.source
        return os.path.normpath(os.path.join(self._root, claim.source))  # noqa: PTH118

    def save(self) -> None:
        """Writes only what has changed here, since other runs share the file. Raises OSError."""
        saved = self._saved
        if (saved.outputs, saved.companions) == (self.outputs, self.companions):
            return
        with self._destination.lock():
            present = _read(self._destination)
            _merge(present.outputs, saved.outputs, self.outputs)
            _merge(present.companions, saved.companions, self.companions)
            self._destination.write(_NAME, present.model_dump_json().encode())
        saved.outputs, saved.companions = dict(self.outputs), dict(self.companions)


def has_ledger(destination: Destination) -> bool:
    return destination.exists(_NAME)


def owner_of(plan: Plan) -> str:
    """Stands for the source. It lasts if the source and the destination move together."""
    if is_url(plan.source):
        url = parse_url(plan.source)
        place = str(url._replace(root=url.root.partition("@")[0]))  # Whatever its revision.
    else:
        place = os.path.realpath(plan.source)
        if plan.destination.url is None:
            place = _relative(place, os.path.realpath(plan.destination.location))
    return blake3(os.fsencode(place)).hexdigest(8)


def _relative(path: str, folder: str) -> str:
    try:
        return os.path.relpath(path, folder)
    except ValueError:  # They are on two drives.
        return path


def _read(destination: Destination) -> _Content:
    """A damaged ledger claims nothing, so nothing is removed on its word."""
    try:
        return _Content.model_validate_json(destination.read(_NAME) or b"")
    except ValueError:
        return _Content()


def _merge(present: dict[str, T], old: dict[str, T], new: dict[str, T]) -> None:
    for name in old.keys() - new.keys():
        if present.get(name) == old[name]:
            del present[name]
    present.update({name: claim for name, claim in new.items() if claim != old.get(name)})
