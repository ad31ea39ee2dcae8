"""Splitting a zoo, and the files through which shards get their jobs and give their results."""

from pathlib import Path

import pytest
from zoo_files import write

from graphmill.flows.shards.files import FOLDER, Journal, read_shard, split, write_shard
from graphmill.planning.destinations import open_destination
from graphmill.planning.destinations.local import LocalDestination
from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.options import Options, override
from graphmill.planning.plan import make_plan
from graphmill.planning.remote.downloads import local_copy
from graphmill.planning.remote.store import RemoteFile
from graphmill.planning.results import ModelResult, Status


def job(name, gigabytes=0):
    """The first letter names the source."""
    places = {"source": Path("/", name[0]), "target": Path("/out", name), "destination": "/out"}
    return Job(name=name, size=gigabytes << 30, **places)


def names(parts):
    return [[job.name for job in part] for part in parts]


def test_shards_are_balanced_by_size():
    jobs = [job("a", 1), job("b", 6), job("c", 2), job("d", 3)]
    assert names(split(jobs, 2)) == [["b"], ["d", "c", "a"]]


def test_tiny_models_are_spread_by_their_number():
    assert [len(part) for part in split(map(job, "abcdefg"), 3)] == [3, 2, 2]


def test_variants_stay_together_and_no_shard_is_empty():
    jobs = [job("a.fp16", 5), job("b", 6), job("a.int8", 5)]
    assert names(split(jobs, 8)) == [["a.fp16", "a.int8"], ["b"]]


def test_a_manifests_jobs_arrive_unchanged(tmp_path):
    manifest = b"models:\n  - source: a.onnx\n    precision: fp16\n    max_size: 5MB\n"
    write(tmp_path, {"a.onnx": b"a", "zoo.yaml": manifest})
    plan = make_plan(str(tmp_path / "zoo.yaml"), str(tmp_path / "out"), Options(jobs=3))
    write_shard(plan.destination, "one", plan.stale, plan.options)
    shard = read_shard(plan.destination, "one")
    assert [job.model_dump() for job in shard.jobs] == [job.model_dump() for job in plan.stale]
    assert shard.options.jobs == 3


def test_downloads_and_uploads_move_to_the_workers_own_folders(tmp_path, monkeypatch):
    def planned_in(home):
        monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / home))
        files = [RemoteFile(f"s3://zoo/{name}", "v1", 1) for name in ("a.onnx", "a.inputs/0.npz")]
        source, sample = remote = {local_copy(file.url, Options()): file for file in files}
        staging = open_destination("s3://out").folder
        return Job(
            name="a.onnx",
            source=source,
            target=staging / "sub/a.onnx",
            destination=staging,
            destination_url="s3://out",
            samples=(sample,),
            calibration=(Path("/mounted/0.npz"),),
            remote=remote,
        )

    destination = LocalDestination(tmp_path / "files")
    write_shard(destination, "one", [planned_in("planner")], Options())
    expected = planned_in("worker")
    assert read_shard(destination, "one").jobs == [expected]


def test_a_worker_refuses_a_shard_of_other_code(tmp_path):
    destination = LocalDestination(tmp_path)
    write_shard(destination, "one", [job("a")], Options())
    file = tmp_path / FOLDER / "one.json"
    file.write_text(file.read_text().replace('"code":"', '"code":"0'))
    with pytest.raises(UsageError, match="the same versions on every machine"):
        read_shard(destination, "one")
    with pytest.raises(UsageError, match="mounted at the same path"):
        read_shard(destination, "two")


def test_each_result_is_read_once_and_in_order(tmp_path):
    writer, reader = (Journal(LocalDestination(tmp_path), "one") for _ in range(2))
    a, b, c = (ModelResult(name=n, status=Status.FAILED, max_error=float("inf")) for n in "abc")
    assert list(reader.news()) == []
    writer.finished(a)
    writer.finished(b)
    assert list(reader.news()) == [a, b]
    writer.finished(c)
    assert list(reader.news()) == [c]


def test_shards_need_prefect():
    with pytest.raises(UsageError, match="shards: they are Prefect's runs"):
        override(None, {"direct": True, "shards": 2})
