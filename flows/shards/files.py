"""What a zoo's run and its shards tell each other. Both can reach the destination, so it is there.

`NAME.json` lists a shard's jobs, and `NAME.0.json`, `NAME.1.json` and so on are its results in the
order of their ends. Nobody has to list a folder or read a file twice.
"""

import heapq
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from graphmill.planning.code import code_digest
from graphmill.planning.destinations import Destination, destination_of
from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.records import target_name
from graphmill.planning.remote.downloads import local_copy
from graphmill.planning.results import ModelResult

FOLDER = f"{STATE_FOLDER}/shards/"
_LEAST_BYTES = 1 << 20
"""A model costs time however small it is, so each counts for this much more."""


class ShardFile(BaseModel):
    format_version: Literal[1] = 1
    code: str
    options: Options
    jobs: list[Job]


class _ResultFile(BaseModel):
    format_version: Literal[1] = 1
    result: ModelResult


def split(jobs: Iterable[Job], shards: int) -> list[list[Job]]:
    """At most this many parts of about equal size. Variants stay together, to share a cache."""
    families: dict[Path, list[Job]] = {}
    for job in jobs:
        families.setdefault(job.source, []).append(job)

    def weigh(family: list[Job]) -> int:
        return sum(job.size + _LEAST_BYTES for job in family)

    parts: list[list[Job]] = [[] for _ in range(min(shards, len(families)))]
    loads = [(0, index) for index in range(len(parts))]
    for family in sorted(families.values(), key=weigh, reverse=True):
        load, lightest = loads[0]
        parts[lightest] += family
        heapq.heapreplace(loads, (load + weigh(family), lightest))
    return parts


def write_shard(destination: Destination, name: str, jobs: Sequence[Job], options: Options) -> None:
    shard = ShardFile(code=code_digest(), options=options, jobs=list(jobs))
    destination.write(f"{FOLDER}{name}.json", shard.model_dump_json().encode())


def read_shard(destination: Destination, name: str) -> ShardFile:
    """With the jobs as this machine would have planned them. Raises UsageError."""
    text = destination.read(f"{FOLDER}{name}.json")
    if text is None:
        raise UsageError(
            f"this worker finds no {destination.location}/{FOLDER}{name}.json; "
            "the destination must be on S3, or mounted at the same path on every machine"
        )
    try:
        shard = ShardFile.model_validate_json(text)
    except ValueError:
        shard = None
    # Its outputs would be stale at once.
    if shard is None or shard.code != code_digest():
        raise UsageError(
            "this worker has another graphmill, plug-in, onnx or onnxruntime than the zoo's run; "
            "install the same versions on every machine"
        )
    shard.jobs = [_moved(job) for job in shard.jobs]
    return shard


def _moved(job: Job) -> Job:
    """Each machine has its own folders for downloads and for what it is about to upload."""
    copies = {path: local_copy(file.url, job.options) for path, file in job.remote.items()}
    folder = destination_of(job).folder
    here = {
        "source": copies.get(job.source, job.source),
        "samples": tuple(copies.get(path, path) for path in job.samples),
        "calibration": tuple(copies.get(path, path) for path in job.calibration),
        "remote": {copies[path]: file for path, file in job.remote.items()},
        "destination": folder,
        "target": folder / target_name(job),
    }
    return job.model_copy(update=here)


class Journal:
    """A shard's results. As a listener it writes them; another machine reads them with `news`."""

    def __init__(self, destination: Destination, name: str) -> None:
        self._destination = destination
        self._names = (f"{FOLDER}{name}.{number}.json" for number in count())
        self._next = next(self._names)

    def started(self, name: str) -> None:
        pass

    def stepped(self, name: str, step: str) -> None:
        pass

    def finished(self, result: ModelResult) -> None:
        # Pydantic's own JSON would turn an infinite error into null.
        text = json.dumps(_ResultFile(result=result).model_dump(mode="json"))
        self._destination.write(self._next, text.encode())
        self._next = next(self._names)

    def news(self) -> Iterator[ModelResult]:
        while (text := self._destination.read(self._next)) is not None:
            self._next = next(self._names)
            yield _ResultFile.model_validate_json(text).result
