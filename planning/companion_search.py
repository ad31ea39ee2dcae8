"""Which files `--copy` names, where they go, and which models they belong to."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from graphmill.planning.job import Job
from graphmill.planning.plan import Plan
from graphmill.planning.records import target_name
from graphmill.planning.sources import FileId, file_id

_MODEL_OR_DATA = re.compile(r"\.onnx([._](\d+\.)?data(_\d+)?)?$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Family:
    """The selected models that some companions belong to."""

    jobs: list[Job]
    model: str | None = None
    """The output that asked for them, unless the source is a folder."""


@dataclass
class Findings:
    files: dict[str, dict[str, list[Family]]] = field(default_factory=dict)
    """By the name in the destination, and then by the source, of which there should be one."""
    matched: set[str] = field(default_factory=set)
    """The globs that named a file."""

    def add(self, pattern: str, name: str, source: str, family: Family) -> None:
        if not _MODEL_OR_DATA.search(name):
            self.matched.add(pattern)
            self.files.setdefault(name, {}).setdefault(source, []).append(family)


def find_companions(plan: Plan) -> Findings:
    """Raises OSError."""
    return _in_zoo(plan) if Path(plan.source).is_dir() else _beside_models(plan)


def _in_zoo(plan: Plan) -> Findings:
    """Each glob is tried in every folder. A file belongs to the nearest models around it."""
    found, skip = Findings(), file_id(plan.destination.folder)
    if not plan.options.copy:
        return found
    families = {folder: Family([]) for name in plan.targets for folder in _folders_above(name)}
    for job in plan.jobs:
        for folder in _folders_above(target_name(job)):
            families[folder].jobs.append(job)
    tree = dict(_walk(plan.root, skip))
    for pattern in plan.options.copy:
        for top in tree:
            for path in _expand(top, pattern, skip):
                if path.parent in tree:
                    name = path.relative_to(plan.root).as_posix()
                    nearest = next(f for f in _folders_above(name) if f in families)
                    found.add(pattern, name, str(path), families[nearest])
    return found


def _beside_models(plan: Plan) -> Findings:
    """Each glob starts from the model's folder, and its files lie the same way from the output."""
    found = Findings()
    groups: dict[tuple[str, str, str], list[Job]] = defaultdict(list)
    for job in plan.jobs:
        for pattern in job.options.copy:
            groups[str(job.source.parent), posixpath.dirname(target_name(job)), pattern].append(job)
    skip = file_id(plan.destination.folder) if groups else None

    @cache
    def matches(folder: str, pattern: str) -> dict[str, str]:
        paths = _expand(Path(folder), pattern, skip)
        return {os.path.relpath(path, folder).replace(os.sep, "/"): str(path) for path in paths}

    for (folder, output_folder, pattern), jobs in groups.items():
        family = Family(jobs, target_name(jobs[0]))
        for inner, source in matches(folder, pattern).items():
            # What would lie above the destination goes to its top.
            name = posixpath.normpath(posixpath.join("/", output_folder, inner)).lstrip("/")
            found.add(pattern, name, source, family)
    return found


def _folders_above(name: str) -> Iterable[PurePosixPath]:
    return PurePosixPath(name).parents


def _expand(folder: Path, pattern: str, skip: FileId | None) -> Iterator[Path]:
    """A folder that matches stands for all that is in it. Nothing under `skip` is a match."""
    for inner in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207 - no hidden.
        path = Path(os.path.normpath(folder / inner))
        steps = (path, *(above for above in path.parents if not folder.is_relative_to(above)))
        if skip is not None and skip in map(file_id, steps):
            continue
        if path.is_dir():
            yield from (top / name for top, names in _walk(path, skip) for name in names)
        else:
            yield path


def _walk(root: Path, skip: FileId | None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files. Follows links, and passes over what is hidden."""
    pending = [(root, {file_id(root), skip})]
    while pending:
        folder, closed = pending.pop()
        files = []
        for entry in [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]:
            if not os.path.isdir(entry):  # noqa: PTH112 - unlike its own method, it never raises.
                files.append(entry.name)
            elif (identity := file_id(Path(entry))) not in closed:
                pending.append((Path(entry), closed | {identity}))
        yield folder, files
