"""From a source and a destination to the models that have to be built."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.publishing import recover
from graphmill.planning.records import (
    STATE_FOLDER,
    Record,
    confirm_record,
    destination_lock,
    read_record,
    write_record,
)
from graphmill.planning.results import ModelResult, Status
from graphmill.planning.sources import (
    file_id,
    find_calibration,
    find_models,
    find_samples,
    is_selected,
    require_calibration,
)


@dataclass(frozen=True)
class Plan:
    stale: list[Job] = field(default_factory=list)
    """Largest first."""
    settled: list[ModelResult] = field(default_factory=list)
    """Models that need no worker: up to date, or failed by their very name."""


def make_plan(source: Path, destination: Path, options: Options) -> Plan:
    """Also completes what a killed run left half published. Raises UsageError."""
    try:
        return _plan(source.absolute(), destination.absolute(), options)
    except OSError as error:
        raise UsageError(f"cannot use {error.filename or destination}: {error.strerror}") from None


def output_name(source: Path) -> str:
    return source.with_suffix(".onnx").name


def _plan(source: Path, destination: Path, options: Options) -> Plan:
    if not source.exists():
        raise UsageError(f"{source} does not exist")
    require_calibration(options)
    if source.is_dir():
        zoo, targets = source, _folder_targets(source, destination)
    else:
        target = destination / output_name(source) if destination.is_dir() else destination
        zoo, targets, destination = source.parent, {source: target}, target.parent
    if not _is_text(f"{source}{destination}"):
        raise UsageError("the paths of the source and the destination must be valid Unicode")

    names = {path: path.relative_to(zoo).as_posix() for path in targets}
    selected = [path for path in targets if is_selected(names[path], options)]
    if not selected:
        raise UsageError(f"--only and --exclude leave none of the models in {source}")
    _refuse_collisions(targets, selected)
    recover(destination)

    plan, sizes = Plan(), {}
    for path in selected:
        if not _is_text(f"{path}{targets[path]}"):
            name = os.fsencode(names[path]).decode(errors="backslashreplace")
            reason = "the file's name is not valid Unicode; rename it"
            plan.settled.append(ModelResult(name=name, status=Status.FAILED, reason=reason))
            continue
        job = Job(
            name=names[path],
            source=path,
            target=targets[path],
            destination=destination,
            samples=find_samples(path),
            calibration=find_calibration(path, names[path], options),
            options=options,
            alone=len(targets) == 1,
        )
        record = read_record(job)
        if record and not options.force and _is_up_to_date(job, record):
            plan.settled.append(_earlier_result(job, record))
        else:
            plan.stale.append(job)
            sizes[job.name] = _expected_size(job, record)
    plan.stale.sort(key=lambda job: -sizes[job.name])
    if plan.stale:
        _refuse_unwritable(destination)
    return plan


def _folder_targets(zoo: Path, destination: Path) -> dict[Path, Path]:
    real_zoo, real_destination = Path(os.path.realpath(zoo)), Path(os.path.realpath(destination))
    if real_zoo == real_destination or file_id(zoo) == file_id(destination):
        raise UsageError(f"the destination {destination} is the source; choose another folder")
    if destination.exists() and not destination.is_dir():
        raise UsageError(f"the source is a folder, but the destination {destination} is a file")
    targets = {
        path: destination / path.relative_to(zoo).with_name(output_name(path))
        for path in sorted(find_models(zoo, skip=destination))
    }
    if not targets:
        raise UsageError(f"there is no .onnx file in {zoo}")

    if not real_destination.is_relative_to(real_zoo):
        for target in targets.values():
            if (real_destination / target.relative_to(destination)).is_relative_to(real_zoo):
                raise UsageError(f"{target} would lie among the sources; choose another folder")
    elif not (destination / STATE_FOLDER).exists():
        # No run has written here, so the models in this part of the zoo are the user's.
        for target in targets.values():
            if target.exists():
                raise UsageError(f"{target} is a source and would be overwritten")
    return targets


def _refuse_collisions(targets: dict[Path, Path], selected: list[Path]) -> None:
    sources = {file_id(path): path for path in targets}
    claimed: dict[Path, Path] = {}
    for path in selected:
        target = targets[path]
        if (first := claimed.setdefault(target, path)) != path:
            raise UsageError(f"{first} and {path} would both be written to {target}; rename one")
        # realpath, because `new/../model.onnx` exists only once `new` has been created.
        identity = file_id(Path(os.path.realpath(target)))
        if identity is not None and identity in sources:
            raise UsageError(
                f"the output would overwrite the source {sources[identity]}; "
                "choose another destination"
            )
        if identity is not None and target.exists() and not target.is_file():
            raise UsageError(f"cannot write {target}: it exists and is not a regular file")


def _refuse_unwritable(destination: Path) -> None:
    """Creates nothing that lasts, since the run may yet be refused for its options."""
    from tempfile import TemporaryFile

    state = destination / STATE_FOLDER
    for wanted in (destination, state):
        nearest = next(path for path in (wanted, *wanted.parents) if os.path.lexists(path))
        try:
            TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise UsageError(f"cannot write to {wanted}: {error.strerror}") from None


def _is_up_to_date(job: Job, record: Record) -> bool:
    present = confirm_record(job, record)
    if present is not None and present != record:
        # Spares the next run the hashing of touched or moved files. A read-only destination
        # is up to date all the same.
        with suppress(OSError), destination_lock(job.destination):
            if read_record(job) == record:
                write_record(job.destination, present)
    return present is not None


def _earlier_result(job: Job, record: Record) -> ModelResult:
    now = {"name": job.name, "status": Status.UP_TO_DATE}
    idle = {"seconds": 0.0, "tasks_run": 0, "tasks_cached": 0}
    return record.result.model_copy(update={**now, **idle})


def _expected_size(job: Job, record: Record | None) -> int:
    """The model is not parsed here, so external data counts if recorded or named as is usual."""
    usual = [f"{job.source.name}{suffix}" for suffix in ("_data", ".data")]
    size = 0
    for name in {job.source.name, *(record.source_data if record else usual)}:
        with suppress(OSError):
            size += (job.source.parent / name).stat().st_size
    return size


def _is_text(path: str) -> bool:
    """Bytes of a name that do not decode become surrogates, which JSON cannot hold."""
    try:
        path.encode()
    except UnicodeEncodeError:
        return False
    return True
