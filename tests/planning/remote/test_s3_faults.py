"""What S3, or a gateway in front of it, answers on a bad day."""

import os

import pytest
from remote_builds import MODEL, plan
from web_mocks import S3

from graphmill.pipeline.direct import build_directly
from graphmill.pipeline.run import carry_out
from graphmill.planning.destinations import open_destination
from graphmill.planning.errors import UsageError
from graphmill.planning.remote import retries
from graphmill.planning.remote.s3 import Bucket
from graphmill.planning.remote.store import RemoteError, TransientError

SOURCE, OUT = "s3://zoo/in", "s3://zoo/out"
GATEWAY = b"404 page not found"


@pytest.fixture(scope="module")
def server():
    """One for all tests, since each endpoint costs a new client."""
    with S3().serving() as server:
        yield server


@pytest.fixture
def s3(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {**server.environment(), "GRAPHMILL_HOME": str(tmp_path / "home")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retries, "DELAYS", (0, 0, 0))
    server.objects, server.faults, server.requests = {"in/a.onnx": MODEL}, [], []
    return server


def whole_run(source, destination, **options):
    planned = plan(source, destination, **options)
    return carry_out(planned, lambda plan: [build_directly(job, 1) for job in plan.stale]).result


def test_a_listing_has_pages_and_no_folder_markers(s3):
    s3.objects |= {"in/": b"", "in/x.onnx/": b"", "in/[x]*.onnx": b"", "in/z": b"", "inner": b""}
    assert list(Bucket("zoo").files("in")) == ["in/[x]*.onnx", "in/a.onnx", "in/z"]


@pytest.mark.parametrize("question", [Bucket.find, Bucket.digest, Bucket.read])
def test_only_a_missing_key_is_not_there(question, s3):
    assert question(Bucket("zoo"), "gone") is None
    with pytest.raises(RemoteError, match="no such bucket"):
        question(Bucket("other"), "gone")
    for method in ("HEAD", "GET"):
        s3.fail(method, "", 404, body=GATEWAY)
    with pytest.raises(TransientError, match="HTTP 404"):
        question(Bucket("zoo"), "in/a.onnx")


def test_a_gateway_without_its_server_rebuilds_nothing(s3):
    whole_run(SOURCE, OUT)
    s3.fail("GET", "/records/", 404, body=GATEWAY)
    s3.fail("HEAD", "/out/a.onnx", 404)
    assert plan(SOURCE, OUT).reasons == {}
    assert not s3.faults


@pytest.mark.parametrize("page", [b"", b"<html><body>Back soon</body></html>"])
def test_a_page_that_is_no_listing_prunes_nothing(page, s3, tmp_path):
    s3.objects["in/vocab.txt"] = b"a"
    (zoo := tmp_path / "zoo.yaml").write_text(f"models: ['{SOURCE}/a.onnx']")
    assert whole_run(zoo, tmp_path / "out", copy=["*.txt"]).copied == ["vocab.txt"]
    s3.fail("GET", "prefix=in%2F&", 200, times=4, body=page)
    result = whole_run(zoo, tmp_path / "out", copy=["*.txt"], prune=True)
    assert (tmp_path / "out" / "vocab.txt").exists()
    assert "not one that S3 gives" in result.warnings[0]


def test_answers_that_lack_something_are_explained(s3, tmp_path):
    s3.fail("HEAD", "a.onnx", 200, times=4)
    with pytest.raises(UsageError, match="not one that S3 gives"):
        plan(f"{SOURCE}/a.onnx", tmp_path)
    s3.fail("GET", "", 200, body=b"<R><IsTruncated>true</IsTruncated></R>")
    with pytest.raises(UsageError, match="cannot page"):
        plan(SOURCE, tmp_path)


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [(400, "ExpiredToken", "renew"), (403, "RequestTimeTooSkewed", "clock")],
)
def test_the_cause_that_head_hides_is_named(status, code, advice, s3, tmp_path):
    for method in ("HEAD", "GET"):
        s3.fail(method, "a.onnx", status, code=code)
    with pytest.raises(UsageError, match=f"{code}.*{advice}"):
        plan(f"{SOURCE}/a.onnx", tmp_path)


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "XAmzContentSHA256Mismatch"), (404, "NoSuchUpload"), (409, "OperationAborted")],
)
def test_an_upload_that_may_yet_succeed_is_transient(status, code, s3):
    s3.fail("PUT", "", status, code=code)
    with pytest.raises(TransientError, match=code):
        open_destination(OUT).write("a", b"")


def test_a_download_with_a_wrong_checksum_is_transient(s3, tmp_path):
    s3.fail("GET", "a.onnx", 200, headers={"x-amz-checksum-crc32": "AAAAAA=="}, body=MODEL)
    with pytest.raises(TransientError, match="damaged"):
        Bucket("zoo").download("in/a.onnx", tmp_path)


def test_a_name_that_s3fs_would_cut_overwrites_no_other(s3, tmp_path):
    (tmp_path / "file").write_bytes(b"other")
    with pytest.raises(RemoteError, match="rename it"):
        open_destination(SOURCE).put("a.onnx?versionId=1.onnx", tmp_path / "file")
    assert s3.objects == {"in/a.onnx": MODEL}


def test_an_outage_does_not_erase_the_last_run(s3):
    s3.objects["in/bad.onnx"] = b"not a model"
    whole_run(SOURCE, OUT)
    s3.fail("GET", "last-run.json", 503, times=8)
    assert "could not record" in whole_run(SOURCE, OUT, only=["a.onnx"]).warnings[0]
    with pytest.raises(UsageError, match="HTTP 503"):
        plan(SOURCE, OUT, failed=True)
    assert list(plan(SOURCE, OUT, failed=True).reasons) == ["bad.onnx"]
