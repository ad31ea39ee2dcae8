"""Which files `--copy` names, where they go, and which models they belong to."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath

from graphmill.planning.job import Job
from graphmill.planning.names import as_text
from graphmill.planning.plan import Plan
from graphmill.planning.records import target_name
from graphmill.planning.remote.urls import is_url, split_url
from graphmill.planning.sources import MODEL_SUFFIXES, FileId, file_id, fits

_IN_HIDDEN_FOLDER = re.compile(r"(^|/)\.[^/]*/")
_MODEL_DATA = re.compile(r"\.onnx[._](\d+\.)?data(_\d+)?$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Family:
    """The selected models that some companions belong to."""

    jobs: list[Job]
    model: str | None = None
    """The output that asked for them, unless the source is a folder."""


@dataclass
class Findings:
    files: dict[str, dict[str, list[Family]]] = field(default_factory=dict)
    """By the name in the destination, and then by the path or URL, of which one is expected."""
    matched: set[str] = field(default_factory=set)
    """The globs that named a file."""

    def add(self, pattern: str, name: str, source: str, family: Family) -> None:
        if not (name.lower().endswith(MODEL_SUFFIXES) or _MODEL_DATA.search(name)):
            self.matched.add(pattern)
            self.files.setdefault(as_text(name), {}).setdefault(source, []).append(family)


def find_companions(plan: Plan) -> Findings:
    """Raises OSError."""
    return _in_zoo(plan) if is_folder(plan) else _beside_models(plan)


def is_folder(plan: Plan) -> bool:
    """Then all of it is searched, whichever models are selected."""
    return plan.is_zoo and (is_url(plan.source) or Path(plan.source).is_dir())


def _in_zoo(plan: Plan) -> Findings:
    """Each glob is tried in every folder. A file belongs to the nearest models around it."""
    found = Findings()
    if not plan.options.copy:
        return found
    families = {folder: Family([]) for name in plan.targets for folder in _folders_above(name)}
    for job in plan.jobs:
        for folder in _folders_above(target_name(job)):
            families[folder].jobs.append(job)
    files = _files_below(plan, str(plan.root))
    for pattern in plan.options.copy:
        globs = ["**", *PurePosixPath(pattern).parts]
        for name, source in files.items():
            if _fits(name, globs):
                nearest = next(f for f in _folders_above(as_text(name)) if f in families)
                found.add(pattern, name, source, families[nearest])
    return found


def _beside_models(plan: Plan) -> Findings:
    """Each glob starts from the model's folder, and its files lie the same way from the output."""
    found = Findings()
    groups: dict[tuple[str, str, str], list[Job]] = defaultdict(list)
    for job in plan.jobs:
        for pattern in job.options.copy:
            folder = job.place.rpartition("/")[0] if is_url(job.place) else str(job.source.parent)
            groups[folder, posixpath.dirname(target_name(job)), pattern].append(job)

    @cache
    def matches(folder: str, pattern: str) -> dict[str, str]:
        parts = PurePosixPath(posixpath.normpath(pattern)).parts
        up = "../" * parts.count("..")
        globs = parts[parts.count("..") :]
        files = _files_below(plan, place_from(folder, up), globs)
        return {up + name: source for name, source in files.items() if _fits(name, globs)}

    for (folder, output_folder, pattern), jobs in groups.items():
        family = Family(jobs, target_name(jobs[0]))
        for inner, source in matches(folder, pattern).items():
            # What would lie above the destination goes to its top.
            name = posixpath.normpath(posixpath.join("/", output_folder, inner)).lstrip("/")
            found.add(pattern, name, source, family)
    return found


def place_from(folder: str, name: str) -> str:
    """The path or URL of a name that is relative to a folder."""
    if not is_url(folder):
        return os.path.normpath(Path(folder, name))
    url = split_url(folder)
    return str(url.at(posixpath.normpath(posixpath.join("/", url.path, name)).lstrip("/")))


def _folders_above(name: str) -> Iterable[PurePosixPath]:
    return PurePosixPath(name).parents


def _fits(name: str, globs: Sequence[str]) -> bool:
    """A hidden file has to be asked for, as in a shell."""
    is_hidden = posixpath.basename(name).startswith(".")
    return fits(name, globs) and (not is_hidden or any(g.startswith(".") for g in globs[-1:]))


def _files_below(plan: Plan, folder: str, globs: Sequence[str] = ()) -> dict[str, str]:
    """Paths or URLs, by their relative names. None is in a hidden folder or the destination."""
    if not is_url(folder):
        return dict(_walk(Path(folder), file_id(plan.destination.folder), globs))
    start, outputs = f"{folder}/", f"{plan.destination.location}/"
    urls = (file.url for file in plan.catalogue.below(split_url(folder)))
    return {
        name: url
        for url in urls
        if not _IN_HIDDEN_FOLDER.search(name := url.removeprefix(start))
        and (not url.startswith(outputs) or start.startswith(outputs))
    }


def _walk(root: Path, skip: FileId | None, globs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Follows links, and enters only the folders that the globs can lead into."""
    leading = list(takewhile(lambda glob: glob != "**", globs))
    pending = [(str(root), "", {file_id(root), skip})]
    while pending:
        folder, prefix, closed = pending.pop()
        for entry in list(os.scandir(folder)):
            name = prefix + entry.name
            if not os.path.isdir(entry):  # noqa: PTH112 - unlike its own method, it never raises.
                yield name, entry.path
            elif not entry.name.startswith(".") and fits(name, leading[: name.count("/") + 1]):
                identity = file_id(Path(entry))
                if identity not in closed:
                    pending.append((entry.path, f"{name}/", closed | {identity}))
