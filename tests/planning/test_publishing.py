import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from zoo_files import build, build_all, contents, refers_to, stale, stale_jobs, write

from graphmill.planning.errors import PublishError
from graphmill.planning.publishing import publish, staging
from graphmill.planning.records import source_fingerprints
from graphmill.planning.results import ModelResult

RESULT = ModelResult(name="a.onnx", status="verified")


@pytest.fixture
def zoo(tmp_path):
    return write(tmp_path / "zoo", {"a.onnx": b"a" + refers_to("w", "d/v"), "w": b"w", "d/v": b"v"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(zoo, out):
    return stale_jobs(zoo, out)[0]


def stages(out):
    return list((out / ".graphmill/staging").iterdir())


def test_a_failed_build_leaves_the_earlier_output_and_no_trace(job, zoo, out):
    build(job)
    before = contents(out)
    write(zoo, {"a.onnx": b"broken"})
    with pytest.raises(ZeroDivisionError), staging(job) as staged:
        staged.write_bytes(b"half")
        raise ZeroDivisionError
    assert (contents(out), stages(out), stale(zoo, out)) == (before, [], ["a.onnx"])


def test_equal_bytes_are_not_replaced(job, zoo, out):
    build(job, ["w", "d/v"])
    before = {name: (out / name).stat().st_ino for name in contents(out)}
    build(job, ["w", "d/v"])
    assert {name: (out / name).stat().st_ino for name in contents(out)} == before
    write(zoo, {"w": b"W"})
    build(job, ["w", "d/v"])
    assert (out / "w").read_bytes() == b"built W"
    assert (out / "d/v").stat().st_ino == before["d/v"]
    assert stale(zoo, out) == []


def test_published_files_have_ordinary_permissions(job, out):
    with staging(job) as staged:
        staged.touch(mode=0o600)
        publish(job, staged, [], source_fingerprints(job), RESULT)
    (out / "usual").touch()
    assert stat.S_IMODE(job.target.stat().st_mode) == stat.S_IMODE((out / "usual").stat().st_mode)


@pytest.mark.parametrize("name", ["a.onnx", "w"])
def test_a_source_that_changes_during_the_build_is_refused(job, zoo, out, name):
    sources = source_fingerprints(job, ["w"])
    with staging(job) as staged, pytest.raises(PublishError, match=f"{name} changed while"):
        staged.write_bytes(b"built")
        write(zoo, {name: b"?"})
        publish(job, staged, [], sources, RESULT)
    assert contents(out) == {}


def test_a_sample_that_changes_during_the_build_leaves_the_output_stale(zoo, out):
    write(zoo, {"a.inputs/0.npz": b"old"})
    (job,) = stale_jobs(zoo, out)
    with staging(job) as staged:
        staged.write_bytes(b"built")
        write(zoo, {"a.inputs/0.npz": b"new"})
        publish(job, staged, [], source_fingerprints(job), RESULT)
    assert stale(zoo, out) == ["a.onnx"]


def test_an_obstacle_is_found_before_the_old_model_is_withdrawn(job, out):
    build(job, ["w"])
    write(out, {"d": b"a file where a folder has to be"})
    before = contents(out)
    with pytest.raises(PublishError):
        build(job, ["w", "d/v"], tag=b"new ")
    assert contents(out) == before


def test_data_that_is_no_longer_needed_goes_unless_the_user_changed_it(job, out):
    build(job, ["w", "d/v"])
    write(out, {"d/v": b"edited"})
    build(job)
    assert set(contents(out)) == {"a.onnx", "d/v"}


def test_planning_spares_a_live_stage(job, zoo, out):
    with staging(job) as staged:
        staged.write_bytes(b"built")
        stale(zoo, out)
        assert staged.exists()


def test_runs_at_once_never_leave_a_mixed_pair(job, zoo, out):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: build(job, ["w", "d/v"], tag=b"%d" % n), range(8)))
    assert len({content[:1] for content in contents(out).values()}) == 1
    assert (stale(zoo, out), stages(out)) == ([], [])


def stop_before_step(number, stop, setattr):
    """Call `stop` before that rename or removal."""
    steps = count()
    for name, method in (("replace", Path.replace), ("unlink", Path.unlink)):

        def step(*args, real=method, **kwargs):
            if next(steps) == number:
                stop()
            return real(*args, **kwargs)

        setattr(Path, name, step)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_run_killed_at_any_step_is_rolled_forward(job, zoo, out):
    seen = set()
    for number in count():
        build(job, ["w", "d/v"], tag=b"old")
        if (child := os.fork()) == 0:
            try:
                stop_before_step(number, lambda: os._exit(9), setattr)
                build(job, ["w", "d/v"], tag=b"new")
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        visible = contents(out)
        assert "a.onnx" not in visible or len({text[:3] for text in visible.values()}) == 1

        assert (stale(zoo, out), stages(out)) == ([], [])
        (tag,) = {text[:3] for text in contents(out).values()}
        assert set(contents(out)) == {"a.onnx", "w", "d/v"}
        seen.add(("a.onnx" in visible, tag))
        if status != 9:
            break
    assert status == 0
    assert seen == {(True, b"old"), (False, b"new"), (True, b"new")}


def test_ctrl_c_between_the_renames_completes_them(job, out, monkeypatch):
    def interrupt():
        assert not job.target.exists()
        raise KeyboardInterrupt

    build(job, ["w"], tag=b"old")
    stop_before_step(4, interrupt, monkeypatch.setattr)
    with pytest.raises(KeyboardInterrupt):
        build(job, ["w"], tag=b"new")
    assert [text[:3] for text in contents(out).values()] == [b"new", b"new"]
    assert stages(out) == []


def test_data_keeps_its_names_even_when_the_records_are_lost(job, out):
    assert build(job, ["w", "d/v"]) == {"w": "w", "d/v": "d/v"}
    shutil.rmtree(out / ".graphmill")
    assert build(job, ["w", "d/v"]) == {"w": "w", "d/v": "d/v"}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("shared", "expected"),
    [
        ("weights", {"m.onnx": "m.onnx.data", "m.v2.onnx": "m.v2.onnx.data"}),
        ("m.onnx_data", {"m.onnx": "m.onnx_data", "m.v2.onnx": "m.v2.onnx.data"}),
        ("m.v2.bin", {"m.onnx": "m.onnx.data", "m.v2.onnx": "m.v2.bin"}),
    ],
)
def test_shared_data_is_named_alike_in_any_order(tmp_path, out, shared, expected, order):
    zoo = write(tmp_path / "pair", dict.fromkeys(expected, refers_to(shared)) | {shared: b"w"})
    names = {job.name: build(job, [shared])[shared] for job in stale_jobs(zoo, out)[::order]}
    assert names == expected
    assert stale(zoo, out) == []


def test_a_run_within_one_folder_spares_the_source_data(zoo):
    before = contents(zoo)
    for _ in range(2):
        names = build_all(zoo / "a.onnx", zoo / "b.onnx", ["w", "d/v"], force=True)
        assert names == [{"d/v": "b.onnx.data", "w": "b.onnx.1.data"}]
    assert contents(zoo).items() > before.items()


def test_two_outputs_of_one_source_get_data_of_their_own(zoo, out):
    assert build_all(zoo / "a.onnx", out / "x.onnx", ["w"]) == [{"w": "w"}]
    assert build_all(zoo / "a.onnx", out / "y.onnx", ["w"]) == [{"w": "y.onnx.data"}]


def test_data_never_replaces_a_file_of_the_user(job, out):
    write(out, {"w": b"notes"})
    assert build(job, ["w"]) == {"w": "a.onnx.data"}
    assert (out / "w").read_bytes() == b"notes"


def test_a_target_that_is_the_source_data_is_refused(zoo):
    with pytest.raises(PublishError, match="file of the source"):
        build_all(zoo / "a.onnx", zoo / "w", ["w"])
    assert (zoo / "w").read_bytes() == b"w"
