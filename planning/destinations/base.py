"""What every destination can do."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path, PureWindowsPath

from graphmill.planning.destinations.record import Record, parse_record, record_name
from graphmill.planning.fingerprints import Fingerprint


class Destination(ABC):
    """Names are relative and have forward slashes. A method that fails raises OSError."""

    location: str
    """The folder's absolute path or the URL, without a final slash."""
    url: str | None
    """None for a folder."""
    folder: Path
    """Where builds are staged on this machine: the destination itself if it is a folder."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Whole or not at all."""

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """Copy a file here, whole or not at all."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """The file need not exist."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The files at any depth whose names begin with this text, sorted."""

    @abstractmethod
    def confirm(self, name: str, known: Fingerprint) -> Fingerprint | None:
        """The file's present fingerprint if it still has the known content, or else None."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[object]:
        """Held for moments only, around every change to outputs and records."""

    def record(self, target: str) -> Record | None:
        return parse_record(self.read(record_name(target)))

    def write_record(self, record: Record) -> None:
        """The caller holds the lock."""
        self.write(record_name(record.target), record.model_dump_json().encode())

    def withdraw(self, record: Record) -> bool:
        """Remove an output, its data and its record, unless a file has changed since."""
        files = record.outputs()
        if not all(map(is_inside, files)):
            return False
        with self.lock():
            present = [name for name in files if self.exists(name)]
            if not all(self.confirm(name, files[name]) for name in present):
                return False
            # In this order, no model is left without its data and no file without its record.
            for name in (*present, record_name(record.target)):
                self.remove(name)
        return True


def is_inside(name: str) -> bool:
    """A damaged record must not lead to a file outside the destination."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts
