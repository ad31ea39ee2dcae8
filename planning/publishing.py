"""Moving a finished model into the destination, so that nobody sees a part of it.

A build writes into a stage, a private folder under the destination. Publishing first writes
down what it is about to do. From then on the steps can be repeated by anyone, which is how a
later run completes the work of one that was killed.
"""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from graphmill.planning.data_names import Claims
from graphmill.planning.destinations.base import is_inside
from graphmill.planning.destinations.local import LocalDestination
from graphmill.planning.destinations.record import Conditions, Record
from graphmill.planning.destinations.s3 import S3Destination
from graphmill.planning.destinations.stages import (
    INTENT,
    destination_lock,
    open_stage,
    stages_folder,
    sweep_if_abandoned,
    write_whole,
)
from graphmill.planning.errors import PublishError
from graphmill.planning.fingerprints import Fingerprint, after_rename, confirm, fingerprint
from graphmill.planning.job import Job
from graphmill.planning.records import conditions_of, read_record, target_name
from graphmill.planning.remote.store import RemoteError
from graphmill.planning.results import ModelResult
from graphmill.planning.uploads import upload

# What a stage holds.
_FILES = "files"
_CONDITIONS = "conditions.json"


class _Intent(BaseModel):
    record: Record
    obsolete: list[str]
    """Data files of the earlier output that the new one does not use."""


@contextmanager
def staging(job: Job) -> Iterator[Path]:
    """Where to write the model, with its external data beside it. Removed on leaving."""
    with ExitStack() as cleanup:
        with _explained(job):
            # Taken first, so that a sample which changes during the build makes the output stale.
            conditions = conditions_of(job)
            afterwards = cleanup.enter_context(ExitStack())
            stage = cleanup.enter_context(open_stage(job.destination))
            afterwards.callback(_complete, job.destination, stage)
            (stage / _FILES).mkdir()
            write_whole(stage / _CONDITIONS, conditions)
        yield stage / _FILES / job.target.name


def publish(
    job: Job,
    staged: Path,
    data_files: list[str],
    sources: Mapping[str, Fingerprint],
    result: ModelResult,
    digests: Mapping[Path, str] = {},
) -> None:
    """Replace the job's output with the staged model and its data files, and record it.

    `sources` is what `source_fingerprints` gave before the build. Staged files that are not in
    `digests` are hashed. Raises PublishError.
    """
    stage = staged.parents[1]
    with _explained(job):
        unchanged = _unchanged_sources(job, sources)
        # The file that we made has the permissions that the user's umask gives.
        mode = stat.S_IMODE((stage / _CONDITIONS).stat().st_mode)
        outputs = {}
        for name in (*data_files, staged.name):
            path = staged.parent / name
            if stat.S_IMODE(path.stat().st_mode) != mode:
                path.chmod(mode)
            outputs[name] = fingerprint(path, digest=digests.get(path))

        def make_record() -> Record:
            return Record(
                target=target_name(job),
                conditions=Conditions.model_validate_json((stage / _CONDITIONS).read_bytes()),
                source=unchanged[job.source.name],
                source_data={n: f for n, f in unchanged.items() if n != job.source.name},
                output=outputs[staged.name],
                output_data={name: outputs[name] for name in data_files},
                result=result,
            )

        if job.destination_url:
            upload(S3Destination(job.destination_url), staged, make_record())
            return
        with destination_lock(job.destination):
            _recover_stages(job.destination)
            claims = Claims(job, unchanged)
            _prepare_places(job, staged, data_files, claims)
            earlier = read_record(job)
            _spare_equal_files(job, staged, outputs, earlier)
            obsolete = [
                name
                for name, known in (earlier.output_data if earlier else {}).items()
                if name not in outputs
                and is_inside(name)
                and claims.may_write(name)
                and confirm(job.target.parent / name, known)
            ]
            write_whole(stage / INTENT, _Intent(record=make_record(), obsolete=obsolete))
            _carry_out(job.destination, stage)


def recover(destination: Path) -> None:
    """Complete the publications of killed runs and sweep their stages away, if we may write."""
    with suppress(OSError):
        if any(stages_folder(destination).iterdir()):
            with destination_lock(destination):
                _recover_stages(destination)


def _unchanged_sources(job: Job, sources: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    unchanged = {}
    for name, known in sources.items():
        if (present := confirm(job.source.parent / name, known)) is None:
            raise PublishError(f"{name} changed while the model was being built; run again")
        unchanged[name] = present
    return unchanged


def _prepare_places(job: Job, staged: Path, data_files: list[str], claims: Claims) -> None:
    """Find out what would stop a rename while the earlier output is still in place."""
    for name in data_files:
        if not claims.may_write(name):
            raise PublishError(f"{job.target.parent / name} belongs to another model; run again")
    if claims.is_source(job.target):
        raise PublishError(f"{job.target} is a file of the source; choose another destination")
    for folder in {(job.target.parent / name).parent for name in (*data_files, staged.name)}:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PublishError(f"cannot write to {folder}: Permission denied")
        if folder.stat().st_dev != staged.parent.stat().st_dev:
            raise PublishError(
                f"{folder} is on another file system than {job.destination}; "
                "give it a run of its own"
            )


def _spare_equal_files(
    job: Job, staged: Path, outputs: dict[str, Fingerprint], earlier: Record | None
) -> None:
    """Unstage the files whose bytes are already published, and note their status there."""
    known = {**earlier.output_data, staged.name: earlier.output} if earlier else {}
    all_equal = True
    for name, new in outputs.items():  # The model comes last.
        ours, theirs = staged.parent / name, job.target.parent / name
        present = None
        if theirs.is_file() and theirs.stat().st_size == ours.stat().st_size:
            with suppress(OSError):
                present = fingerprint(theirs, known.get(name))
        if present is None or present.digest != new.digest:
            all_equal = False
        elif ours != staged or all_equal:  # New data withdraws the model, however equal.
            ours.unlink()
            outputs[name] = present


def _carry_out(destination: Path, stage: Path) -> None:
    """Every step may already have been done. The caller holds the destination's lock."""
    intent = _Intent.model_validate_json((stage / INTENT).read_bytes())
    record, files = intent.record, stage / _FILES
    target = destination / record.target

    # Two files cannot be renamed at once, so a reader finds no model rather than a mixed pair.
    if waiting := [name for name in record.output_data if (files / name).exists()]:
        target.unlink(missing_ok=True)
    for name in waiting:
        (files / name).replace(target.parent / name)
    if (files / target.name).exists():
        (files / target.name).replace(target)

    for name in intent.obsolete:
        (target.parent / name).unlink(missing_ok=True)
    record.output = after_rename(target, record.output)
    for name, known in record.output_data.items():
        record.output_data[name] = after_rename(target.parent / name, known)
    LocalDestination(destination).write_record(record)
    (stage / INTENT).unlink()


def _recover_stages(destination: Path) -> None:
    for stage in stages_folder(destination).iterdir():
        # An intent is written and carried out under the lock that we hold, so this one was cut off.
        if (stage / INTENT).exists():
            with suppress(OSError, ValueError):  # The record will not hold, so it is built again.
                _carry_out(destination, stage)
            (stage / INTENT).unlink(missing_ok=True)
        sweep_if_abandoned(stage)


def _complete(destination: Path, stage: Path) -> None:
    if (stage / INTENT).exists():
        recover(destination)


@contextmanager
def _explained(job: Job) -> Iterator[None]:
    try:
        yield
    except RemoteError:
        raise  # The runner may try again.
    except OSError as error:
        path = error.filename2 or error.filename or job.target
        raise PublishError(f"{path}: {error.strerror}") from None
