"""Planning never parses a model, so its tests build zoos of plain bytes."""

from graphmill.planning.data_names import data_file_names
from graphmill.planning.destinations.record import RECORDS, parse_record
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.publishing import publish, staging
from graphmill.planning.records import source_fingerprints
from graphmill.planning.results import ModelResult, Status


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def records_of(destination):
    return [parse_record(destination.read(name)) for name in destination.names(RECORDS)]


def contents(folder):
    """The files that a reader of the folder sees."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if path.is_file() and ".graphmill" not in name and name != "report.html"
    }


def refers_to(*names):
    """The bytes with which a model names its external data."""
    return b"".join(b"\n\x08location\x12" + bytes([len(n.encode())]) + n.encode() for n in names)


def build(job, data=(), tag=b"built "):
    """Publish a tagged copy of the job's source and data, and return the data's new names."""
    sources = source_fingerprints(job, data)
    names = data_file_names(job, list(data))
    with staging(job) as staged:
        staged.write_bytes(
            tag + job.source.read_bytes().split(b"\n")[0] + refers_to(*names.values())
        )
        for old, new in names.items():
            write(staged.parent, {new: tag + (job.source.parent / old).read_bytes()})
        result = ModelResult(name=job.name, status=Status.VERIFIED, nodes_after=7, tasks_run=3)
        result.source_digest = sources[job.source.name].digest
        publish(job, staged, list(names.values()), sources, result)
    return names


def stale_jobs(source, destination, **options):
    return make_plan(source, destination, Options(**options)).stale


def stale(source, destination, **options):
    return [job.name for job in stale_jobs(source, destination, **options)]


def build_all(source, destination, data=(), **options):
    return [build(job, data) for job in stale_jobs(source, destination, **options)]
