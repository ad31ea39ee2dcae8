"""From a source and a destination to the models that have to be built."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from graphmill.planning.destinations import Destination, open_destination
from graphmill.planning.destinations.record import STATE_FOLDER, Record
from graphmill.planning.destinations.s3 import S3Destination
from graphmill.planning.entries import NO_ARCHIVE_OUTPUT, Entry, Zoo, zoo_of_file, zoo_of_folder
from graphmill.planning.errors import UsageError
from graphmill.planning.inputs import Inputs
from graphmill.planning.job import Job
from graphmill.planning.manifest import is_manifest
from graphmill.planning.names import as_text, is_text, typed_path
from graphmill.planning.options import Options
from graphmill.planning.publishing import recover
from graphmill.planning.records import standings
from graphmill.planning.remote.catalogue import Catalogue
from graphmill.planning.remote.retries import retrying
from graphmill.planning.remote.store import RemoteError
from graphmill.planning.remote.urls import is_url, parse_url
from graphmill.planning.remote_zoo import refuse_overwriting, zoo_of_url
from graphmill.planning.results import ModelResult, Status
from graphmill.planning.runs import last_run
from graphmill.planning.selection import select
from graphmill.planning.sources import (
    ARCHIVE_SUFFIX,
    MODEL_SUFFIXES,
    file_id,
    is_model_name,
    require_libraries,
    require_samples,
)


@dataclass(frozen=True)
class Plan:
    source: str
    """Its absolute path or its URL."""
    destination: Destination
    root: Path | str
    """The folder or URL that is the source, or that holds the model or the manifest."""
    options: Options = field(default_factory=Options)
    """Those of the run as a whole, with what a manifest adds. Each job has its own."""
    is_zoo: bool = True
    """False for a single file, which gets neither a report nor a run record."""
    targets: set[str] = field(default_factory=set)
    """The name in the destination of every output of the source, selected or not."""
    sources: set[Path] = field(default_factory=set)
    """The file of every model, selected or not."""
    jobs: list[Job] = field(default_factory=list)
    """All that are selected."""
    stale: list[Job] = field(default_factory=list)
    """Largest first."""
    settled: list[ModelResult] = field(default_factory=list)
    """Models that need no worker: up to date, or failed by their very URL."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each stale job has to be built, by its name."""
    checks: dict[Options, str | None] = field(default_factory=dict)
    """The options to try on the passes before any work, with their lines in the manifest."""
    catalogue: Catalogue = field(default_factory=Catalogue)
    """What has been learnt about remote places."""
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    clock: float = field(default_factory=time.perf_counter)
    """The performance counter at the start."""

    @property
    def is_whole(self) -> bool:
        """Whether the run takes every model of the source."""
        return len(self.jobs) == len(self.targets)


def make_plan(source: str, destination: str, options: Options, *, dry: bool = False) -> Plan:
    """Unless `dry`, it also completes what a killed run left half published. Raises UsageError."""
    started, clock = datetime.now(UTC), time.perf_counter()
    source, destination = absolute_ends(source, destination)
    if destination.lower().endswith(ARCHIVE_SUFFIX):
        raise UsageError(f"the destination {destination} {NO_ARCHIVE_OUTPUT}")
    try:
        url, local = _split_destination(source, destination)
        zoo = _find_zoo(source, local, options)
        targets = {entry.output for entry in zoo.entries}
        plan = Plan(
            source,
            open_destination(url or str(zoo.destination)),
            zoo.root,
            zoo.options,
            zoo.is_zoo,
            targets,
            {entry.source for entry in zoo.entries},
            catalogue=zoo.catalogue,
            started=started,
            clock=clock,
        )
        plan.checks.update({options: None} | zoo.checks)
        _fill(plan, zoo, dry)
    except OSError as error:
        raise UsageError(f"cannot use {error.filename or destination}: {error.strerror}") from None
    return plan


def absolute_ends(
    source: str | os.PathLike[str], destination: str | os.PathLike[str]
) -> tuple[str, str]:
    """The source and the destination, as they read from any folder."""
    source, destination = os.fspath(source), os.fspath(destination)
    # An unset shell variable would otherwise mean the current folder.
    if not source or not destination:
        raise UsageError(f"the {'destination' if source else 'source'} is an empty string")
    return _absolute(source), _absolute(destination)


def _absolute(place: str) -> str:
    if is_url(place):  # One with a credential is refused here, before anything can log it.
        return str(parse_url(place)) + "/" * place.endswith("/")
    path = str(typed_path(place).absolute())
    if not is_text(path):  # Prefect takes it as a parameter, and reports show it.
        raise UsageError(f"{as_text(path)} is not UTF-8; rename it, or give a link to it")
    return path.rstrip(os.sep) + os.sep if place.endswith(("/", os.sep)) else path


def _split_destination(source: str, destination: str) -> tuple[str | None, str]:
    """The URL of the outputs' folder if it is remote, and the path that stands in for it."""
    if not is_url(destination):
        return None, destination
    url, name = parse_url(destination), ""
    if is_model_name(url.path.rpartition("/")[2]) and not destination.endswith("/"):
        if not source.lower().endswith(MODEL_SUFFIXES):
            raise UsageError(f"the destination {url} is one model, but the source is not")
        folder, _, name = url.path.rpartition("/")
        url = url.at(folder)
    return str(url), f"{open_destination(str(url)).folder}{os.sep}{name}"


def _find_zoo(source: str, destination: str, options: Options) -> Zoo:
    path, folder = Path(source), Path(destination)
    into_folder = destination.endswith(os.sep) or folder.is_dir()
    if not is_url(source) and not path.exists():
        raise UsageError(f"{path} does not exist")
    require_samples(options)
    require_libraries(options)
    if is_url(source):
        zoo = zoo_of_url(source, folder, options, into_folder=into_folder)
    elif path.is_dir():
        zoo = zoo_of_folder(path, folder, options)
    elif is_manifest(path):
        from graphmill.planning.manifest.reading import zoo_of_manifest

        zoo = zoo_of_manifest(path, folder, options)
    else:
        zoo = zoo_of_file(path, folder, options, into_folder=into_folder)
    return zoo


def _fill(plan: Plan, zoo: Zoo, dry: bool) -> None:
    selected = select(zoo.entries, zoo.options)
    if zoo.options.failed:
        failures = _last_failures(plan)
        selected = [entry for entry in selected if entry.name in failures]
    _refuse_collisions(zoo, selected)
    if plan.destination.url:
        refuse_overwriting(zoo, plan.destination.url)
    if not dry:
        recover(zoo.destination)

    sound = []
    for entry in selected:
        plan.jobs.append(_job(entry, plan.destination))
        try:
            inputs = Inputs(entry, zoo.catalogue)
        except RemoteError as error:
            reason = f"{error.filename}: {error.strerror}"
            plan.settled.append(ModelResult(name=entry.name, status=Status.FAILED, reason=reason))
            continue
        plan.jobs[-1] = inputs.added_to(plan.jobs[-1])
        sound.append((entry, plan.jobs[-1]))

    jobs = [job for _, job in sound]
    for (entry, job), (why, record) in zip(sound, standings(jobs, refresh=not dry), strict=True):
        if record and not why:
            plan.settled.append(_earlier_result(job, record))
        else:
            job = job.model_copy(update={"size": _expected_size(job, record)})
            plan.stale.append(job)
            plan.checks.setdefault(job.options, entry.origin)
            plan.reasons[job.name] = str(why)
    plan.stale.sort(key=lambda job: -job.size)
    if plan.stale:
        _refuse_unwritable(zoo.destination)
        if isinstance(plan.destination, S3Destination) and not dry:
            retrying(plan.destination.try_writing)


def _last_failures(plan: Plan) -> set[str]:
    if not plan.is_zoo:
        raise UsageError("--failed chooses among the models of a folder or a manifest; drop it")
    if (earlier := last_run(plan.destination)) is None:
        place = plan.destination.location
        raise UsageError(f"{place} has no record of an earlier run; run without --failed")
    return {model.name for model in earlier.failed}


def _job(entry: Entry, destination: Destination) -> Job:
    return Job(
        name=entry.name,
        source=entry.source,
        target=destination.folder / entry.output,
        destination=destination.folder,
        destination_url=destination.url,
        libraries=tuple(path.absolute() for path in entry.options.custom_ops_library),
        options=entry.options,
        alone=entry.alone,
        crowded=entry.crowded,
        known_failure=entry.known_failure,
    )


def _refuse_collisions(zoo: Zoo, selected: list[Entry]) -> None:
    sources = {file_id(entry.source): entry.source for entry in zoo.entries}
    claimed: dict[str, Entry] = {}
    for entry in selected:
        target = zoo.destination / entry.output
        if (first := claimed.setdefault(entry.output, entry)) is not entry:
            raise UsageError(
                f"{first.source} and {entry.source} would both be written to {target}; "
                'rename one, --exclude one, or name the outputs in a manifest ("graphmill init")'
            )
        # realpath, because `new/../model.onnx` exists only once `new` has been created.
        identity = file_id(Path(os.path.realpath(target)))
        if identity is not None and identity in sources:
            raise UsageError(
                f"the output would overwrite the source {sources[identity]}; "
                "choose another destination"
            )
        if identity is not None and target.exists() and not target.is_file():
            raise UsageError(f"cannot write {target}: it exists and is not a regular file")
    for output, entry in claimed.items():
        while output := output.rpartition("/")[0]:
            if output in claimed:
                raise UsageError(
                    f"the output of {claimed[output].source} would be the folder of that of "
                    f"{entry.source}; rename one"
                )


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


def _earlier_result(job: Job, record: Record) -> ModelResult:
    now = {"name": job.name, "status": Status.UP_TO_DATE}
    idle = {"seconds": 0.0, "tasks_run": 0, "tasks_cached": 0}
    return record.result.model_copy(update={**now, **idle})


def _expected_size(job: Job, record: Record | None) -> int:
    """The model is not parsed here, so external data counts if recorded or named as is usual."""
    if job.source in job.remote:
        return job.size
    usual = [f"{job.source.name}{suffix}" for suffix in ("_data", ".data")]
    size = 0
    for name in {job.source.name, *(record.source_data if record else usual)}:
        with suppress(OSError):
            size += (job.source.parent / name).stat().st_size
    return size
