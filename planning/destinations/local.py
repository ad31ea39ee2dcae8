"""A folder as a destination."""

import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from graphmill.planning.destinations.base import Destination
from graphmill.planning.destinations.record import STATE_FOLDER, Record, record_name
from graphmill.planning.destinations.stages import destination_lock, open_stage, write_whole
from graphmill.planning.fingerprints import Fingerprint, confirm


class LocalDestination(Destination):
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.location, self.url = str(self.folder), None

    def read(self, name: str) -> bytes | None:
        try:
            return (self.folder / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        self._create(name, lambda draft: draft.write_bytes(data))

    def put(self, name: str, file: Path) -> None:
        self._create(name, lambda draft: shutil.copyfile(file, draft))

    def remove(self, name: str) -> None:
        """Folders that this leaves empty go too, but for our own, which other runs write to."""
        (self.folder / name).unlink(missing_ok=True)
        if not name.startswith(STATE_FOLDER):
            with suppress(OSError):
                for folder in Path(name).parents[:-1]:
                    (self.folder / folder).rmdir()

    def exists(self, name: str) -> bool:
        return os.path.lexists(self.folder / name)

    def names(self, prefix: str) -> list[str]:
        found = []
        for folder, _, files in os.walk(self.folder / prefix.rpartition("/")[0]):
            inner = Path(folder).relative_to(self.folder)
            found += [(inner / file).as_posix() for file in files]
        return sorted(name for name in found if name.startswith(prefix))

    def confirm(self, name: str, known: Fingerprint) -> Fingerprint | None:
        return confirm(self.folder / name, known)

    def lock(self) -> AbstractContextManager[object]:
        return destination_lock(self.folder)

    def record(self, target: str) -> Record | None:
        with suppress(OSError):
            return super().record(target)
        return None

    def write_record(self, record: Record) -> None:
        write_whole(self.folder / record_name(record.target), record)

    def _create(self, name: str, fill: Callable[[Path], object]) -> None:
        path = self.folder / name
        with open_stage(self.folder) as stage:
            fill(stage / "draft")
            path.parent.mkdir(parents=True, exist_ok=True)
            (stage / "draft").replace(path)
