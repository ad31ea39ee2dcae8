"""Planning and publishing with odd names and places."""

import os

import pytest
from zoo_files import build, build_all, contents, refers_to, stale, stale_jobs, write

from graphmill.planning.conclusion import conclude
from graphmill.planning.errors import UsageError
from graphmill.planning.job import Job
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan

LATIN = os.fsdecode(b"caf\xe9")


@pytest.fixture(autouse=True)
def zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return write(tmp_path / "zoo", {"a.onnx": b"a"})


def settle(**options):
    return conclude(make_plan("zoo", "out", Options(**options)), [], None)


def test_bytes_that_are_not_utf8_are_escaped_in_the_destination(zoo, tmp_path):
    names = [f"{LATIN}/{LATIN}{end}" for end in (".onnx", ".json", f".inputs/{LATIN}.npz")]
    write(zoo, dict.fromkeys(names, b"x"))
    [job] = stale_jobs("zoo", "out", exclude="a")
    assert Job.model_validate_json(job.model_dump_json()) == job
    build_all("zoo", "out")
    assert settle(copy="*.json").copied == ["caf%E9/caf%E9.json"]
    assert set(contents(tmp_path / "out")) == {"a.onnx", "caf%E9/caf%E9.onnx", "caf%E9/caf%E9.json"}
    assert stale("zoo", "out") == settle().orphans == []
    write(zoo, {names[2]: b"other"})
    assert stale("zoo", "out") == ["caf%E9/caf%E9.onnx"]
    (zoo / names[0]).unlink()
    assert settle(prune=True).pruned == ["caf%E9/caf%E9.onnx"]


def test_such_bytes_in_an_argument_are_refused(zoo):
    with pytest.raises(UsageError, match="caf%E9 is not UTF-8"):
        stale("zoo", LATIN)


def test_data_of_models_with_the_longest_names(zoo, tmp_path):
    names = ["é" * 124 + f"x{n}.onnx" for n in range(2)]
    write(zoo, {"w": b"w", **dict.fromkeys(names, refers_to("w"))})
    data = {build(job, ["w"])["w"] for job in stale_jobs("zoo", "out", exclude="a")}
    assert len(data) == 2 and data < set(contents(tmp_path / "out"))
    assert stale("zoo", "out") == ["a.onnx"]


@pytest.mark.parametrize(
    ("source", "destination"),
    [("zoo/", "out/"), ("./zoo/.", "out//"), ("~/zoo", "~/out"), ("link", "link/../out")],
)
def test_spellings_of_the_same_places(zoo, tmp_path, source, destination):
    (tmp_path / "link").symlink_to(zoo)
    build_all(source, destination)
    assert list(contents(tmp_path / "out")) == ["a.onnx"]
    assert stale("zoo", "out") == []


def test_a_destination_in_the_source_that_a_link_leads_to(zoo, tmp_path):
    (zoo / "inner").mkdir()
    (tmp_path / "out").symlink_to(zoo / "inner")
    build_all("zoo", "out")
    os.chdir(zoo)
    assert stale(".", "../out", force=True) == ["a.onnx"]


def test_a_link_to_the_source_is_no_destination(zoo, tmp_path):
    (tmp_path / "out").symlink_to(zoo)
    with pytest.raises(UsageError, match="is the source"):
        stale("zoo", "out")


def test_samples_in_capitals_among_litter_and_behind_links(zoo, tmp_path):
    write(tmp_path, {"kept/0.NPZ": b"", "kept/._0.npz": b"", "data/._a.npz": b""})
    (tmp_path / "data" / "again").symlink_to(".")
    with pytest.raises(UsageError, match=r"no \.npz file"):
        stale("zoo", "out", samples="~/data")
    (tmp_path / "data" / "a.inputs").symlink_to(tmp_path / "kept")
    [job] = stale_jobs("zoo", "out", samples="~/data")
    assert job.samples == (tmp_path / "data" / "a.inputs" / "0.NPZ",)
