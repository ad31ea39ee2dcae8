import shutil
import time

import pytest
from zoo_files import build_all, contents, stale, stale_jobs, write

from graphmill.planning import fingerprints, records
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.results import Status


@pytest.fixture
def zoo(tmp_path):
    return write(tmp_path / "zoo", {"a.onnx": b"aaa", "sub/b.onnx": b"b"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_folder_keeps_its_paths_and_the_largest_comes_first(tmp_path, out):
    names = ["v1.2/my model.int8.ONNX", "模型.onnx", "dir.onnx/[x].onnx", f"{'n' * 250}.onnx"]
    files = {name: b"x" * (9 - place) for place, name in enumerate(names)}
    zoo = write(tmp_path / "zoo", files | {".git/h.onnx": b"", "._a.onnx": b"", "a.txt": b""})
    assert stale(zoo, out) == names
    assert not out.exists()
    build_all(zoo, out)
    assert set(contents(out)) == {"v1.2/my model.int8.onnx", *names[1:]}
    assert stale(zoo, out) == []


def test_external_data_counts_towards_the_size(zoo, out):
    write(zoo, {"sub/b.onnx_data": b"x" * 100})
    assert stale(zoo, out) == ["sub/b.onnx", "a.onnx"]


def test_a_file_goes_to_a_file_or_into_a_folder(zoo, out):
    (job,) = stale_jobs(zoo / "a.onnx", out / "small.onnx")
    assert (job.name, job.target, job.destination) == ("a.onnx", out / "small.onnx", out)
    out.mkdir()
    assert stale_jobs(zoo / "a.onnx", out)[0].target == out / "a.onnx"


def test_links_are_followed_but_not_resolved(tmp_path, zoo, out):
    write(tmp_path, {"blobs/0f3a": b"model", "other/c.onnx": b"cc"})
    (zoo / "linked.onnx").symlink_to("../blobs/0f3a")
    (zoo / "dangling.onnx").symlink_to("nowhere")
    (zoo / "more").symlink_to(tmp_path / "other")
    (zoo / "sub/cycle").symlink_to(zoo)
    jobs = stale_jobs(zoo, out)
    assert [job.name for job in jobs] == [
        *("linked.onnx", "a.onnx", "more/c.onnx", "sub/b.onnx", "dangling.onnx")
    ]
    assert jobs[0].source == zoo / "linked.onnx"


def test_a_destination_inside_the_source_is_no_source(zoo):
    build_all(zoo, zoo / "out")
    assert stale(zoo, zoo / "out", force=True) == ["a.onnx", "sub/b.onnx"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"only": ["a"]}, ["a.onnx"]),
        ({"only": ["*b.onnx"]}, ["sub/b.onnx"]),
        ({"only": ["sub/"]}, ["sub/b.onnx"]),
        ({"only": ["**/*.onnx"]}, ["a.onnx", "sub/b.onnx"]),
        ({"only": ["a*", "sub/*"], "exclude": ["*/b*"]}, ["a.onnx"]),
    ],
)
def test_only_and_exclude(zoo, out, options, expected):
    assert stale(zoo, out, **options) == expected


@pytest.mark.parametrize(
    ("files", "source", "destination", "message"),
    [
        ({}, "missing", "out", "does not exist"),
        ({"docs/a.txt": b""}, "docs", "out", "no .onnx, .gmill, .tflite or .circle file"),
        ({}, "zoo", "zoo", "is the source"),
        ({}, "zoo", "zoo/new/..", "is the source"),
        ({}, "zoo/a.onnx", "zoo", "overwrite the source"),
        ({}, "zoo/a.onnx", "zoo/new/../a.onnx", "overwrite the source"),
        ({"zoo/sub/a.onnx": b"mine"}, "zoo", "zoo/sub", "is a source"),
        ({"zoo/zoo/c.onnx": b""}, "zoo", ".", "among the sources"),
        ({"zoo/a.ONNX": b""}, "zoo", "out", "both be written"),
        ({"zoo/c.tflite": b"", "zoo/c.onnx/d.onnx": b""}, "zoo", "out", "would be the folder"),
        ({"out": b""}, "zoo", "out", "is a file"),
        ({"out/a.onnx/x": b""}, "zoo", "out", "not a regular file"),
        ({"file": b""}, "zoo", "file/out", "cannot write"),
    ],
)
def test_usage_errors_change_nothing(tmp_path, zoo, files, source, destination, message):
    write(tmp_path, files)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UsageError, match=message):
        stale(tmp_path / source, tmp_path / destination)
    assert set(tmp_path.rglob("*")) == before


def test_an_excluded_source_is_protected_too(zoo, out):
    write(out, {"a.onnx": b"precious"})
    (zoo / "link.onnx").symlink_to(out / "a.onnx")
    with pytest.raises(UsageError, match="overwrite the source"):
        stale(zoo, out, exclude=["link*"])


def test_selecting_nothing_is_an_error(zoo, out):
    with pytest.raises(UsageError, match="matches no model"):
        stale(zoo, out, only=["typo"])


def test_an_up_to_date_model_shows_its_earlier_figures(zoo, out):
    build_all(zoo, out)
    plan = make_plan(zoo, out, Options())
    assert [(m.name, m.status, m.nodes_after, m.tasks_run) for m in plan.settled] == [
        ("a.onnx", Status.UP_TO_DATE, 7, 0),
        ("sub/b.onnx", Status.UP_TO_DATE, 7, 0),
    ]


@pytest.mark.parametrize("content", [b"new", b"longer than before", None])
@pytest.mark.parametrize(
    "name", ["zoo/a.onnx", "zoo/w", "zoo/a.inputs/0.npz", "out/a.onnx", "out/w"]
)
def test_a_changed_or_missing_file_makes_its_model_stale(tmp_path, zoo, out, name, content):
    write(zoo, {"w": b"www", "a.inputs/0.npz": b"old"})
    build_all(zoo, out, data=["w"], only=["a"])
    build_all(zoo, out)
    (tmp_path / name).unlink()
    if content:
        write(tmp_path, {name: content})
    assert stale(zoo, out) == ([] if (name, content) == ("zoo/a.onnx", None) else ["a.onnx"])


def test_a_new_sample_makes_its_model_stale(zoo, out):
    build_all(zoo, out)
    write(zoo, {"sub/b.inputs/0.npz": b"x"})
    assert stale(zoo, out) == ["sub/b.onnx"]


def test_another_source_for_the_same_output_is_stale(zoo, out):
    write(zoo, {"c.onnx": b"ccc"})
    build_all(zoo / "a.onnx", out / "m.onnx")
    assert stale(zoo / "c.onnx", out / "m.onnx") == ["c.onnx"]


@pytest.mark.parametrize(
    "options",
    [{"passes": "x"}, {"disable": ["x"]}, {"strict": True}, {"rtol": 1}, {"seed": 1}, {"force": 1}],
)
def test_options_that_decide_the_result(zoo, out, options):
    build_all(zoo, out)
    assert len(stale(zoo, out, **options)) == 2


def test_options_that_only_schedule(zoo, out):
    build_all(zoo, out)
    assert stale(zoo, out, jobs=1, timeout=5, direct=True, cache_dir="c", exclude=["x"]) == []


def test_an_unverified_output_does_not_satisfy_a_verifying_run(zoo, out):
    build_all(zoo, out, verify=False)
    assert stale(zoo, out, verify=False) == []
    assert len(stale(zoo, out)) == 2


def test_new_code_makes_everything_stale(zoo, out, monkeypatch):
    build_all(zoo, out)
    monkeypatch.setattr(records, "code_digest", lambda: "another")
    assert len(stale(zoo, out)) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[:-9],
        lambda text: b"\xff\xfe",
        lambda text: text.replace(b'"format_version":1', b'"format_version":2'),
    ],
)
def test_an_unreadable_record_means_stale(zoo, out, damage):
    build_all(zoo, out)
    for path in (out / ".graphmill/records").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert len(stale(zoo, out)) == 2


def test_touched_and_copied_files_stay_up_to_date_and_are_hashed_once(
    tmp_path, zoo, out, monkeypatch
):
    build_all(zoo, out)
    zoo, out = (shutil.copytree(folder, tmp_path / "moved" / folder.name) for folder in (zoo, out))
    (zoo / "a.onnx").touch()
    later = time.time_ns() + 10**10
    monkeypatch.setattr(fingerprints.time, "time_ns", lambda: later)
    assert stale(zoo, out) == []
    monkeypatch.setattr(fingerprints, "_digest", pytest.fail)
    assert stale(zoo, out) == []


def test_a_mistyped_only_is_an_error_although_another_matches(zoo, out):
    with pytest.raises(UsageError, match='"sub/bb" matches no model; did you mean "sub/b"'):
        stale(zoo, out, only=["a", "sub/bb"])


def test_a_folder_of_samples_may_have_some_for_each_model(tmp_path, zoo, out):
    data = write(tmp_path / "data", {"all.npz": b"", "sub/b.inputs/own.npz": b""})
    jobs = stale_jobs(zoo, out, samples=data)
    assert [job.samples for job in jobs] == [(data / "all.npz",), (data / "sub/b.inputs/own.npz",)]
