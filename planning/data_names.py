"""What an output's external data files are called."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from pathlib import Path, PurePosixPath

from graphmill.planning.job import Job
from graphmill.planning.names import with_ending
from graphmill.planning.records import read_record
from graphmill.planning.sources import ARCHIVE_SUFFIX, CIRCLE_SUFFIXES, file_id, is_model_name
from graphmill.planning.uploads import provisional_names

# A tensor's entry `location` in protobuf's wire format, up to the length of its value.
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
_CHUNK = 1 << 20
_LONGEST_ENTRY = 1 << 15
_SETTLED_NANOSECONDS = 3_000_000_000
"""After this long, a further change to a folder is sure to move its time."""


def data_file_names(job: Job, names: list[str]) -> dict[str, str]:
    """The output's name for each of the source's data files, relative to the model's folder.

    A name is kept, since loaders expect it, unless another model shares the file or it would
    overwrite a file that is not this output's. Sharing is judged from the sources, so the
    order of the jobs plays no part.
    """
    if job.destination_url:
        return provisional_names(job.target.name, names)
    claims = Claims(job, names)
    kept = {name for name in names if claims.may_keep(name) and claims.may_write(name)}
    derived = (
        name
        for name in (with_ending(job.target.name, f".{n}.data" if n else ".data") for n in count())
        if name not in kept and claims.may_write(name)
    )
    chosen = {name: name if name in kept else next(derived) for name in sorted(set(names))}
    return {name: chosen[name] for name in names}


class Claims:
    """Which files beside a job's source and target belong to that job."""

    def __init__(self, job: Job, source_data: Iterable[str]) -> None:
        self._job = job
        self._sources = {file_id(job.source.parent / n) for n in (job.source.name, *source_data)}
        record = read_record(job)
        self._recorded = set(record.output_data if record else ())
        self._models_in = cache(_models_in)
        self._data_of = cache(_data_of)

    def may_keep(self, name: str) -> bool:
        """Of the sources that share a file, only the one that it is named after keeps the name."""
        source, parts = self._job.source, PurePosixPath(name).parts
        if not parts or any(part.startswith(".") for part in parts) or is_model_name(parts[-1]):
            return False
        if source.suffix.lower() == ARCHIVE_SUFFIX:
            return False  # It has no such file, and other archives may remember the same name.
        data = source.parent / name
        if self._job.crowded and not data.name.startswith(f"{self._job.target.stem}."):
            return False  # The others could contend for the name.
        if source in self._job.remote:  # Its neighbours are not at hand.
            return self._job.alone or data.name.startswith(f"{source.stem}.")
        zoo = source.parents[min(self._job.name.count("/"), len(source.parents) - 1)]
        stems = {data.name[:dot] for dot, letter in enumerate(data.name) if letter == "."}
        namesakes = [
            m for m in (source, *self._others(data, zoo, source, stems)) if m.stem in stems
        ]
        if max(namesakes, key=lambda model: (len(model.stem), model), default=None) == source:
            return True
        return not any(data in self._data_of(model) for model in self._others(data, zoo, source))

    def may_write(self, name: str) -> bool:
        target = self._job.target
        data = target.parent / name
        if data == target:
            return False
        if not os.path.lexists(data):
            return True
        if self.is_source(data):
            return False
        if name in self._recorded:
            return True
        # The record may be lost, but the earlier output still says which data is its own.
        others = self._others(data, self._job.destination, target)
        return data in self._data_of(target) and not any(data in self._data_of(m) for m in others)

    def is_source(self, path: Path) -> bool:
        return (identity := file_id(path)) is not None and identity in self._sources

    def _others(
        self, data: Path, root: Path, own: Path, stems: set[str] | None = None
    ) -> Iterator[Path]:
        """The models that could refer to this file, which are those in the folders above it."""
        for folder in data.parents:
            if folder.is_relative_to(root):
                models = self._models_in(folder)
                for stem in models if stems is None else stems:
                    yield from (model for model in models.get(stem, ()) if model != own)


def _models_in(folder: Path) -> dict[str, list[Path]]:
    """By stem. A worker lists a folder once for all its models, unless the folder changes."""
    with suppress(OSError):
        changed = folder.stat().st_ctime_ns
        is_settled = time.time_ns() - changed > _SETTLED_NANOSECONDS
        return (_list_models if is_settled else _list_models.__wrapped__)(folder, changed)
    return {}


@lru_cache(maxsize=16)
def _list_models(folder: Path, _changed: int) -> dict[str, list[Path]]:
    models: dict[str, list[Path]] = {}
    for path in folder.iterdir():
        may_have_data = is_model_name(path.name) and path.suffix.lower() not in CIRCLE_SUFFIXES
        if may_have_data and path.is_file():
            models.setdefault(path.stem, []).append(path)
    return models


def _data_of(model: Path) -> set[Path]:
    """Searches the bytes instead of parsing them. A false find costs no more than a new name."""
    found: set[Path] = set()
    with suppress(OSError), model.open("rb") as file:
        window = b""
        while chunk := file.read(_CHUNK):
            window = window[-_LONGEST_ENTRY:] + chunk
            for match in _LOCATION.finditer(window):
                length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
                name = window[match.end() : match.end() + length]
                found.add(model.parent / name.decode(errors="replace"))
    return found
