import json
import shutil
import sqlite3
from itertools import count

import numpy as np
import onnxruntime
import pytest
from remote_builds import MODEL, OTHER_MODEL, all_bytes, command, plan, run, sample, with_data
from web_mocks import Proxy
from zoo_files import records_of, write

from graphmill.pipeline.direct import build_directly
from graphmill.planning import uploads
from graphmill.planning.destinations import open_destination
from graphmill.planning.errors import UsageError
from graphmill.planning.remote import retries
from graphmill.planning.remote.s3 import Bucket
from graphmill.planning.remote.store import refusal

pytestmark = pytest.mark.services


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(retries, "DELAYS", (0, 0, 0))
    return s3.bucket()


@pytest.fixture
def proxy(s3, monkeypatch):
    with Proxy(s3.environment["AWS_ENDPOINT_URL"]).serving() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield proxy


def store(s3, folder, files):
    for name, content in files.items():
        s3.fs.pipe_file(f"{folder}/{name}", content)
    return folder


def visible(location):
    return [name for name in open_destination(location).names("") if name[0] != "."]


def weight_in(location, folder):
    """What a reader who downloads and runs the model finds."""
    shutil.rmtree(folder, ignore_errors=True)
    write(folder, {name: open_destination(location).read(name) for name in visible(location)})
    session = onnxruntime.InferenceSession(folder / "a.onnx")
    return session.run(None, {"x": np.ones((1, 3), np.float32)})[0][0, 0] / (3 * 512)


def weighty(fill):
    return dict(zip(("a.onnx", "w"), with_data("w", fill), strict=True))


def test_another_machine_skips_what_is_finished(s3, bucket, proxy, tmp_path):
    files = {"x/b c+[1]#.onnx": MODEL, "a.inputs/0.npz": sample(1), **weighty(1)}
    zoo, out = store(s3, f"{bucket}/zoo", files), f"{bucket}/out"
    assert run(zoo, out) == {"a.onnx": "verified", "x/b c+[1]#.onnx": "verified"}
    shutil.rmtree(tmp_path / "home")
    proxy.requests.clear()
    assert set(run(zoo, out).values()) == {"up-to-date"}
    assert proxy.count("GET", "/zoo/") == proxy.count("PUT", "") == 0

    store(s3, zoo, {"w": weighty(2)["w"]})
    store(s3, out, {"x/b c+[1]#.onnx": OTHER_MODEL})
    assert plan(zoo, out).reasons == {
        "a.onnx": "the source's data w changed",
        "x/b c+[1]#.onnx": "the output changed",
    }
    assert set(run(zoo, out).values()) == {"verified"}
    assert (weight_in(out, tmp_path / "reader"), len(visible(out))) == (2, 3)

    proxy.requests.clear()
    run(zoo, out, force=True)
    assert proxy.count("GET", "/zoo/") == proxy.count("PUT", ".onnx") == 0


def test_one_model_goes_to_a_name_or_into_a_folder(s3, bucket, tmp_path):
    source = write(tmp_path, {"a.onnx": MODEL}) / "a.onnx"
    for destination in (f"{bucket}/x/small.onnx", f"{bucket}/y", bucket, tmp_path / "b.onnx"):
        assert run(source, destination) == {"a.onnx": "verified"}
    assert {"a.onnx", "x/small.onnx", "y/a.onnx"} <= set(visible(bucket))
    assert s3.fs.cat_file(f"{bucket}/a.onnx") == (tmp_path / "b.onnx").read_bytes()


def test_an_upload_that_stops_anywhere_leaves_a_whole_output(bucket, tmp_path, monkeypatch):
    zoo, seen, client = tmp_path / "zoo", set(), Bucket._client
    for last in count():
        run(write(zoo, weighty(1)), bucket)
        [job] = plan(write(zoo, weighty(2)), bucket).stale
        requests = count()

        def mortal(self, path, requests=requests, last=last):
            if next(requests) >= last:
                raise refusal(path, "killed")
            return client(self, path)

        with monkeypatch.context() as patch:
            patch.setattr(Bucket, "_client", mortal)
            result = build_directly(job, 1)
        seen.add(weight_in(bucket, tmp_path / "reader"))
        run(zoo, bucket)
        assert weight_in(bucket, tmp_path / "reader") == 2
        if result.status == "verified":
            break
    assert (seen, len(visible(bucket))) == ({1, 2}, 2)


def test_data_of_an_unknown_run_goes_only_once_it_is_old(s3, bucket, tmp_path, monkeypatch):
    others = {"a.onnx.0123456789abcdef.data", "a.onnx.data"}
    store(s3, bucket, dict.fromkeys(others, b"x"))
    run(write(tmp_path / "zoo", weighty(1)), bucket)
    assert others < set(visible(bucket))
    monkeypatch.setattr(uploads, "_ABANDONED_SECONDS", -1)
    run(write(tmp_path / "zoo", weighty(2)), bucket)
    assert others & set(visible(bucket)) == {"a.onnx.data"}


def test_only_unchanged_outputs_are_withdrawn(s3, bucket, tmp_path):
    run(write(tmp_path / "zoo", {"b.onnx": MODEL, **weighty(1)}), bucket)
    store(s3, bucket, {"b.onnx": b"the user's"})
    destination = open_destination(bucket)
    withdrawn = {record.target: destination.withdraw(record) for record in records_of(destination)}
    assert (withdrawn, visible(bucket)) == ({"a.onnx": True, "b.onnx": False}, ["b.onnx"])


def test_a_listing_has_several_pages(s3, bucket, proxy, tmp_path):
    s3.fs.pipe({f"{bucket}/zoo/{n}.onnx": b"x" for n in range(1010)}, batch_size=16)
    assert len(plan(f"{bucket}/zoo/*.onnx", tmp_path / "out").stale) == 1010
    assert len(proxy.requests) == 2


def test_a_large_file_travels_in_parts(bucket, tmp_path):
    content = np.random.default_rng(0).bytes(1 << 20) * 101
    destination, stored = open_destination(bucket), Bucket(bucket.removeprefix("s3://"))
    destination.put("large", write(tmp_path, {"large": content}) / "large")
    file, remote = stored.download("large", tmp_path)
    assert remote.version.endswith("-3") and stored.digest("large")
    assert file.read_bytes() == content


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ("zoo", "zoo", "would overwrite the source"),
        ("zoo/a.onnx", "zoo", "would overwrite the source"),
        ("zoo", "zoo/out", "would be a source of"),
        ("zoo", "out.onnx", "is one model, but the source is not"),
        ("zoo/b.onnx", "out", "does not exist"),
    ],
)
def test_a_wrong_pair_is_refused(source, destination, message, s3, bucket):
    store(s3, bucket, {"zoo/a.onnx": MODEL})
    with pytest.raises(UsageError, match=message):
        plan(f"{bucket}/{source}", f"{bucket}/{destination}")


def test_a_missing_bucket_is_named(s3, bucket, tmp_path):
    with pytest.raises(UsageError, match="no such bucket"):
        plan(write(tmp_path / "zoo", {"a.onnx": MODEL}), f"{bucket}-missing/out")


def test_a_destination_that_cannot_be_written_is_refused_before_any_work(bucket, proxy, tmp_path):
    proxy.fail("PUT", "/out/", 403)
    with pytest.raises(UsageError, match="refused"):
        plan(write(tmp_path / "zoo", {"a.onnx": MODEL}), f"{bucket}/out")


def test_a_whole_run_goes_from_bucket_to_bucket(s3, bucket):
    zoo = store(s3, f"{bucket}/zoo", {"a.onnx": MODEL, "b.onnx": MODEL, "vocab.txt": b"a"})
    arguments = (
        "optimize",
        zoo,
        f"{bucket}/out",
        "--direct",
        "--jobs=1",
        "--copy=*.txt",
        "--prune",
    )
    assert command(*arguments).returncode == 0
    s3.fs.rm_file(f"{zoo}/b.onnx")
    assert command(*arguments).returncode == 0
    assert set(visible(f"{bucket}/out")) - {"report.html"} == {"a.onnx", "vocab.txt"}


def test_requests_can_go_unsigned(s3, bucket, proxy, tmp_path):
    unset = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "")
    arguments = ("optimize", f"{bucket}/a.onnx", tmp_path / "a.onnx", "--direct")
    assert "there are no credentials" in command(*arguments, **unset).stderr
    assert not proxy.requests
    command(*arguments, **unset, FSSPEC_S3_ANON="true")
    assert proxy.requests


@pytest.mark.parametrize(("method", "part"), [("GET", "/zoo/a.onnx"), ("PUT", "/out/a.onnx")])
@pytest.mark.parametrize(("status", "tries"), [(503, 3), (0, 3), (403, 1)])
def test_only_transient_errors_are_retried(method, part, status, tries, s3, bucket, proxy):
    zoo = store(s3, f"{bucket}/zoo", {"a.onnx": MODEL})
    proxy.fail(method, part, status, times=2)
    outcome = run(zoo, f"{bucket}/out")["a.onnx"]
    assert ("refused (HTTP 403" if status == 403 else "verified") in outcome
    assert s3.environment["AWS_ACCESS_KEY_ID"] not in outcome
    assert proxy.count(method, part) == tries


def test_prefect_retries_an_upload_and_stores_no_credential(s3, bucket, proxy, tmp_path):
    zoo = store(s3, f"{bucket}/zoo", {"refused.onnx": MODEL, **weighty(1)})
    proxy.fail("PUT", "/out/.graphmill/records/", 503)
    proxy.fail("PUT", "/out/refused.onnx", 403, times=9)
    done = command("optimize", zoo, f"{bucket}/out", "--json", "--verbose", "--jobs=1")
    assert [model["status"] for model in json.loads(done.stdout)["models"]] == [
        "verified",
        "failed",
    ]
    history = sqlite3.connect(tmp_path / "home/history/prefect.db")
    tasks = history.execute("select state_type, run_count from task_run where name = 'upload'")
    assert sorted(tasks) == [("COMPLETED", 2), ("FAILED", 1)]

    s3.fs.get(f"{bucket}/out", str(tmp_path / "reader"), recursive=True)
    kept = (done.stdout + done.stderr).encode() + all_bytes(tmp_path)
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert s3.environment[variable].encode() not in kept
