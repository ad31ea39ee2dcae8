"""Comparing a job with the record of its output."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from graphmill.planning.code import code_digest
from graphmill.planning.destinations import Destination, destination_of
from graphmill.planning.destinations.record import Conditions, Record
from graphmill.planning.fingerprints import Fingerprint, confirm, fingerprint
from graphmill.planning.job import Job
from graphmill.planning.names import as_text
from graphmill.planning.options import SCHEDULING_OPTIONS, Options
from graphmill.planning.remote.catalogue import open_store
from graphmill.planning.remote.downloads import beside, downloaded
from graphmill.planning.remote.retries import retrying
from graphmill.planning.remote.store import RemoteError

_REQUESTS_AT_ONCE = 10
"""As many as the S3 client keeps connections."""
_BATCH = 500


class Standing(NamedTuple):
    reason: str | None
    """Why the job has to be built, in a few words. None if it is up to date."""
    record: Record | None


def target_name(job: Job) -> str:
    return job.target.relative_to(job.destination).as_posix()


def read_record(job: Job) -> Record | None:
    """None if it is missing, damaged or of another format."""
    return destination_of(job).record(target_name(job))


def conditions_of(job: Job) -> Conditions:
    samples = {
        name: fingerprint(path, downloaded(path).get(path.name) if path in job.remote else None)
        for name, path in _sample_files(job).items()
    }
    libraries = [fingerprint(path) for path in job.libraries]
    return Conditions(
        code=code_digest(), options=_deciding(job.options), samples=samples, libraries=libraries
    )


def standings(jobs: Sequence[Job], *, refresh: bool = True) -> Iterator[Standing]:
    """In the order of the jobs. Remote ones are asked for together, since each takes requests."""
    standing = partial(_standing, refresh=refresh)
    if not any(job.destination_url or job.remote for job in jobs):
        yield from map(standing, jobs)
        return
    from concurrent.futures import ThreadPoolExecutor

    def patiently(job: Job) -> Standing:
        return retrying(lambda: standing(job))

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        for start in range(0, len(jobs), _BATCH):
            yield from threads.map(patiently, jobs[start : start + _BATCH])


def _standing(job: Job, *, refresh: bool) -> Standing:
    """`refresh` notes the status of touched or moved files, so that they are hashed only once."""
    destination = destination_of(job)
    record = destination.record(target_name(job))
    if record is None:
        return Standing("it is new", None)
    if job.options.force:
        return Standing("it is forced", record)
    try:
        present = _confirm_record(job, destination, record)
    except _Changed as change:
        return Standing(str(change), record)
    if refresh and present != record and destination.url is None:
        # A read-only destination is up to date all the same.
        with suppress(OSError), destination.lock():
            if destination.record(record.target) == record:
                destination.write_record(present)
    return Standing(None, record)


def source_fingerprints(job: Job, data_names: Iterable[str] = ()) -> dict[str, Fingerprint]:
    """The source and these data files, by their paths relative to the source's folder.

    A file whose status is as recorded is not read.
    """
    if job.source in job.remote:
        known = downloaded(job.source)
    else:
        record = None if job.destination_url else read_record(job)
        known = {**record.source_data, job.source.name: record.source} if record else {}
    return {
        name: fingerprint(job.source.parent / name, known.get(name))
        for name in (job.source.name, *data_names)
    }


class _Changed(Exception):
    pass


def _confirm_record(job: Job, destination: Destination, record: Record) -> Record:
    """The record with the files' present status. The user's own changes are named first."""
    conditions, files = record.conditions, _sample_files(job)
    _compare_options(conditions.options, _deciding(job.options))
    source = _same("the source", _confirm_input(job, job.source, record.source))
    source_data = {
        name: _same(f"the source's data {name}", _confirm_data(job, name, known))
        for name, known in record.source_data.items()
    }
    if conditions.samples.keys() != files.keys():
        raise _Changed("the samples changed")
    samples = {
        name: _same(f"the sample {name}", _confirm_input(job, path, conditions.samples[name]))
        for name, path in files.items()
    }
    if len(conditions.libraries) != len(job.libraries):
        raise _Changed("the option custom_ops_library changed")
    libraries = [
        _same(f"the library {as_text(path.name)}", confirm(path, known))
        for path, known in zip(job.libraries, conditions.libraries, strict=True)
    ]
    if conditions.code != code_digest():
        raise _Changed("graphmill, a plug-in, onnx or onnxruntime changed")
    folder = posixpath.dirname(record.target)
    present = {
        "conditions": conditions.model_copy(update={"samples": samples, "libraries": libraries}),
        "source": source,
        "source_data": source_data,
        "output": _same_output("the output", destination, record.target, record.output),
        "output_data": {
            name: _same_output("the output's data", destination, posixpath.join(folder, name), data)
            for name, data in record.output_data.items()
        },
    }
    return record.model_copy(update=present)


def _confirm_input(job: Job, path: Path, known: Fingerprint) -> Fingerprint | None:
    """A remote file is judged by its version, so that it need not be downloaded."""
    if file := job.remote.get(path):
        return known if file.version == known.version else None
    return confirm(path, known)


def _confirm_data(job: Job, name: str, known: Fingerprint) -> Fingerprint | None:
    if (source := job.remote.get(job.source)) is None:
        return confirm(job.source.parent / name, known)
    url = beside(source, name)
    try:
        file = retrying(lambda: open_store(url).find(url.path))
    except RemoteError:  # The build will meet it too, and fail this model alone.
        raise _Changed(f"the source's data {name} cannot be checked") from None
    return known if file and file.version == known.version else None


def _compare_options(old: Mapping[str, JsonValue], new: Mapping[str, JsonValue]) -> None:
    if old != new:
        changed = [name for name in {**new, **old} if old.get(name, ...) != new.get(name, ...)]
        raise _Changed(f"the option{'s' * (len(changed) > 1)} {', '.join(changed)} changed")


def _same(what: str, present: Fingerprint | None) -> Fingerprint:
    if present is None:
        raise _Changed(f"{what} changed")
    return present


def _same_output(what: str, destination: Destination, name: str, known: Fingerprint) -> Fingerprint:
    present = destination.confirm(name, known)
    if present is None and not destination.exists(name):
        raise _Changed(f"{what} is missing")
    return _same(what, present)


def _sample_files(job: Job) -> dict[str, Path]:
    calibration = {f"calibration/{as_text(path.name)}": path for path in job.calibration}
    return {as_text(path.name): path for path in job.samples} | calibration


def _deciding(options: Options) -> dict[str, JsonValue]:
    """Of samples and libraries, only the content decides."""
    places = ("calibration", "samples", "custom_ops_library")
    return options.model_dump(mode="json", exclude={*SCHEDULING_OPTIONS, *places})
