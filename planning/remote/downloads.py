"""Copies of remote files in the cache.

Each URL has one folder, in which a new version replaces the old. A model's external data lies
beside it there.
"""

import posixpath
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from blake3 import blake3
from pydantic import BaseModel

from graphmill.planning.destinations.stages import write_whole
from graphmill.planning.fingerprints import Fingerprint, confirm, fingerprint
from graphmill.planning.home import cache_folder
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.remote.catalogue import open_store
from graphmill.planning.remote.store import MISSING, RemoteFile, hiccup, refusal
from graphmill.planning.remote.urls import Url, split_url

_INDEX = "index.json"


class _Index(BaseModel):
    format_version: Literal[1] = 1
    files: dict[str, Fingerprint] = {}


def local_copy(url: str, options: Options) -> Path:
    """Where the file is once it has been fetched."""
    folder = cache_folder(options) / "downloads" / blake3(url.encode()).hexdigest(16)
    return folder / "files" / url.rpartition("/")[2]


def downloaded(copy: Path) -> dict[str, Fingerprint]:
    """The copy and the files beside it, with the remote version of each."""
    try:
        return _Index.model_validate_json((copy.parents[1] / _INDEX).read_bytes()).files
    except (OSError, ValueError):
        return {}


def beside(file: RemoteFile, name: str) -> Url:
    url = split_url(file.url)
    return url.at(posixpath.join(posixpath.dirname(url.path), name))


def fetch(job: Job, data_files_of: Callable[[Path], list[str]]) -> None:
    """Bring the copies of the job's remote files up to date. Raises RemoteError."""
    for copy, file in job.remote.items():
        if copy == job.source:
            fetch_model(copy, file, data_files_of)
        else:
            with _locked(copy):
                _refresh(copy, copy.name, file)


def fetch_model(copy: Path, file: RemoteFile, data_files_of: Callable[[Path], list[str]]) -> None:
    """The same for one model and its external data."""
    with _locked(copy):
        _fetch_model(copy, file, data_files_of)


def fetch_file(file: RemoteFile, options: Options) -> tuple[Path, Fingerprint]:
    """An up-to-date copy of one file that is no job's. Raises RemoteError."""
    copy = local_copy(file.url, options)
    with _locked(copy):
        return copy, _refresh(copy, copy.name, file)


def _fetch_model(copy: Path, planned: RemoteFile, data_of: Callable[[Path], list[str]]) -> None:
    # Hours may have passed since the plan, and the data is asked for as it is now.
    model = _refresh(copy, copy.name, _require(split_url(planned.url)))
    data = data_of(copy)
    for name in data:
        _refresh(copy, name, _require(beside(planned, name)))
    if data and _require(split_url(planned.url)).version != model.version:
        raise hiccup(planned.url, "it changed during the download; run again")
    files = downloaded(copy)
    for name in files.keys() - {copy.name, *data}:
        (copy.parent / name).unlink(missing_ok=True)
        del files[name]
        write_whole(copy.parents[1] / _INDEX, _Index(files=files))


def _require(url: Url) -> RemoteFile:
    if (file := open_store(url).find(url.path)) is None:
        raise refusal(str(url), MISSING)
    return file


def _refresh(copy: Path, name: str, wanted: RemoteFile) -> Fingerprint:
    path, files = copy.parent / name, downloaded(copy)
    known = files.get(name)
    present = confirm(path, known) if known and known.version == wanted.version else None
    if present is None:
        url, scratch = split_url(wanted.url), copy.parents[1] / "partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            draft, got = open_store(url).download(url.path, scratch)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        present = replace(fingerprint(path), version=got.version)
    # Written even if nothing is new, since the cache takes its time for the last use.
    write_whole(copy.parents[1] / _INDEX, _Index(files={**files, name: present}))
    return present


@contextmanager
def _locked(copy: Path) -> Iterator[None]:
    from filelock import FileLock

    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(copy.parents[1] / "lock"):
        yield
