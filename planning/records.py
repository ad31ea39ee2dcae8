"""What a destination remembers of each output. No absolute path is kept, so folders can move."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from blake3 import blake3
from pydantic import BaseModel, JsonValue

from graphmill.planning.code import code_digest
from graphmill.planning.fingerprints import Fingerprint, confirm, fingerprint
from graphmill.planning.job import Job
from graphmill.planning.options import SCHEDULING_OPTIONS, Options
from graphmill.planning.results import ModelResult

STATE_FOLDER = ".graphmill"


class Conditions(BaseModel):
    """All that decides a result, apart from the source."""

    code: str
    options: dict[str, JsonValue]
    samples: dict[str, Fingerprint]

    @classmethod
    def of(cls, job: Job) -> "Conditions":
        samples = {name: fingerprint(path) for name, path in _sample_files(job).items()}
        return cls(code=code_digest(), options=_deciding(job.options), samples=samples)


class Record(BaseModel):
    format_version: Literal[1] = 1
    target: str
    """The output's path relative to the destination."""
    conditions: Conditions
    source: Fingerprint
    source_data: dict[str, Fingerprint]
    """External data, by its path relative to the source's folder."""
    output: Fingerprint
    output_data: dict[str, Fingerprint]
    result: ModelResult


def target_name(job: Job) -> str:
    return job.target.relative_to(job.destination).as_posix()


def read_record(job: Job) -> Record | None:
    """None if it is missing, damaged or of another format."""
    try:
        return Record.model_validate_json(
            _record_path(job.destination, target_name(job)).read_bytes()
        )
    except (OSError, ValueError):
        return None


def write_record(destination: Path, record: Record) -> None:
    """The caller holds the destination's lock."""
    write_whole(_record_path(destination, record.target), record)


def write_whole(path: Path, content: BaseModel) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("draft")
    draft.write_text(content.model_dump_json(), encoding="utf-8")
    draft.replace(path)


def destination_lock(destination: Path) -> AbstractContextManager[object]:
    """Held for moments only, around every change to outputs and records."""
    from filelock import FileLock

    return FileLock(destination / STATE_FOLDER / "lock")


def confirm_record(job: Job, record: Record) -> Record | None:
    """The record with the files' present status if the job is up to date, or else None."""
    conditions, files = record.conditions, _sample_files(job)
    if (
        conditions.code != code_digest()
        or conditions.options != _deciding(job.options)
        or conditions.samples.keys() != files.keys()
    ):
        return None
    try:
        samples = {name: _same(path, conditions.samples[name]) for name, path in files.items()}
        present = {
            "conditions": conditions.model_copy(update={"samples": samples}),
            "source": _same(job.source, record.source),
            "source_data": _all_same(job.source.parent, record.source_data),
            "output": _same(job.target, record.output),
            "output_data": _all_same(job.target.parent, record.output_data),
        }
    except _Changed:
        return None
    return record.model_copy(update=present)


def source_fingerprints(job: Job, data_names: Iterable[str] = ()) -> dict[str, Fingerprint]:
    """The source and these data files, by their paths relative to the source's folder.

    A file whose status is as recorded is not read.
    """
    record = read_record(job)
    known = {**record.source_data, job.source.name: record.source} if record else {}
    return {
        name: fingerprint(job.source.parent / name, known.get(name))
        for name in (job.source.name, *data_names)
    }


class _Changed(Exception):
    pass


def _same(path: Path, known: Fingerprint) -> Fingerprint:
    if (present := confirm(path, known)) is None:
        raise _Changed
    return present


def _all_same(folder: Path, files: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    return {name: _same(folder / name, known) for name, known in files.items()}


def _sample_files(job: Job) -> dict[str, Path]:
    calibration = {f"calibration/{path.name}": path for path in job.calibration}
    return {path.name: path for path in job.samples} | calibration


def _deciding(options: Options) -> dict[str, JsonValue]:
    """Of the folders of samples, only the content decides."""
    return options.model_dump(mode="json", exclude={*SCHEDULING_OPTIONS, "calibration", "samples"})


def _record_path(destination: Path, target: str) -> Path:
    # Named by digest, since a model's name can be as long as the file system allows.
    name = blake3(target.encode()).hexdigest(16)
    return destination / STATE_FOLDER / "records" / f"{name}.json"
