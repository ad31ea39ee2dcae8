"""The records of the pass cache: their keys, and the checks that Prefect does not make.

Prefect takes any record that parses for a hit, even one whose graph is gone or that asks to be
unpickled. So a record is checked before its task starts, and deleted unless it is sound.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from blake3 import blake3
from prefect.serializers import JSONSerializer
from pydantic import BaseModel

from graphmill.ir import ModelError
from graphmill.ir.files import mark_used, staged
from graphmill.passes.framework.context import Record
from graphmill.planning.code import code_digest
from graphmill.planning.fingerprints import Fingerprint, confirm, fingerprint

SERIALIZER = JSONSerializer()


class Entry(BaseModel):
    """What an import or a pass gave."""

    key: str
    graph: str
    """The digest of the graph in the store."""
    operators: dict[str, int]
    record: Record = Record()
    files: list[str] = []
    """The digest of each of the record's files."""
    weights: str | None = None
    """For an import, the store's index of the weights that lie in the source."""

    def sealed(self) -> str:
        text = self.model_dump_json()
        return f"{_hash(text)} {text}"

    @staticmethod
    def unseal(sealed: object, key: str) -> "Entry | None":
        seal, _, text = str(sealed).partition(" ")
        entry = Entry.model_validate_json(text) if seal == _hash(text) else None
        return entry if entry and entry.key == key else None


def cache_key(*parts: str) -> str:
    """The code's digest also stands for the format of the records."""
    return _hash(json.dumps([code_digest(), *parts]))


class Records:
    def __init__(self, cache: Path) -> None:
        self.folder = cache / "tasks"
        """Prefect writes one file here for each key."""
        self._files = cache / "files"

    def read(self, key: str) -> Entry | None:
        try:
            stored = json.loads((self.folder / key).read_bytes())
            metadata = stored["metadata"]
            if metadata["serializer"] != SERIALIZER.model_dump() or metadata["expiration"]:
                return None
            mark_used(self.folder / key)
            return Entry.unseal(json.loads(stored["result"]), key)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def discard(self, key: str) -> None:
        try:
            (self.folder / key).unlink(missing_ok=True)
        except OSError as error:
            cause = f"cannot write to the cache in {self.folder.parent}: {error.strerror}"
            raise ModelError(cause) from error

    def keep_files(self, paths: list[Path]) -> list[str]:
        """Copy what a pass wrote into the cache, and return the digests."""
        digests = [fingerprint(path).digest for path in paths]
        for path, digest in zip(paths, digests, strict=True):
            _copy(path, self._files / digest, digest)
            mark_used(self._files / digest)
        return digests

    def restore_files(self, entry: Entry) -> bool:
        """Write a pass's files again as it did. False if a copy is missing or damaged."""
        for digest in entry.files:
            mark_used(self._files / digest)
        return all(
            _copy(self._files / digest, path, digest)
            for path, digest in zip(entry.record.files, entry.files, strict=True)
        )


def _copy(source: Path, target: Path, digest: str) -> bool:
    """Have the target hold the bytes of this digest, if it or the source does."""
    if confirm(target, Fingerprint(digest)):
        return True
    target.parent.mkdir(parents=True, exist_ok=True)
    with staged(target.parent, ()) as temporary:
        with suppress(FileNotFoundError):
            shutil.copyfile(source, temporary)
        if is_intact := confirm(temporary, Fingerprint(digest)) is not None:
            temporary.replace(target)
        return is_intact


def _hash(text: str) -> str:
    return blake3(text.encode(errors="surrogatepass")).hexdigest()
