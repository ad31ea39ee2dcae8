import json
import os
import shutil
import sqlite3
import threading
from types import SimpleNamespace

import onnx
import pytest
from circle_files import T, operator_file
from remote_builds import MODEL, OTHER_MODEL, all_bytes, command, plan, run, sample, with_data
from web_mocks import SIGNATURE, TOKEN, Hub

from graphmill.cli import main
from graphmill.formats.onnx import from_proto
from graphmill.formats.stream import archive_chunks
from graphmill.pipeline.direct import build_directly
from graphmill.planning.errors import UsageError
from graphmill.planning.remote import hub as hub_client
from graphmill.planning.remote import retries

ZOO = "hf://acme/zoo"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with Hub().serving() as hub:
        for name, value in hub.environment(tmp_path / "hf").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "home"))
        # The client reads its variables at import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setattr(retries, "DELAYS", (0, 0, 0))
        hub.files["a.onnx"] = MODEL
        yield hub


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_repository_is_a_zoo_and_only_changed_files_are_downloaded(hub, out, tmp_path):
    hub.files |= {"x/b c.onnx": OTHER_MODEL, "x/.hidden.onnx": b"", "README.md": b"", "z": b""}
    assert run(ZOO, out) == {"a.onnx": "verified", "x/b c.onnx": "verified"}
    assert set(run(ZOO, out, seed=1).values()) == {"verified"}
    assert len(hub.downloads()) == 2

    shutil.rmtree(tmp_path / "home")
    hub.files |= {"README.md": b"another commit", "a.onnx": OTHER_MODEL}
    hub.requests.clear()
    assert plan(ZOO, out, seed=1).reasons == {"a.onnx": "the source changed"}
    assert all("/tree/" in path for _, path in hub.requests)
    assert run(ZOO, out, seed=1) == {"a.onnx": "verified", "x/b c.onnx": "up-to-date"}
    assert len(hub.downloads()) == 1


def test_tflite_and_circle_files_are_listed_too(hub, out):
    for name, circle in ("b.tflite", False), ("x/c.circle", True):
        hub.files[name] = operator_file("NEG", T((3,)), T((3,)), circle=circle)
    assert run(ZOO, out) == dict.fromkeys(["a.onnx", "b.tflite", "x/c.circle"], "verified")
    assert (out / "x" / "c.onnx").exists()
    assert plan(ZOO, out).reasons == {}


def test_a_revision_chooses_the_bytes(hub, tmp_path):
    hub.revisions["refs/pr/1"] = {"a.onnx": OTHER_MODEL}
    assert run(f"{ZOO}@refs/pr/1/a.onnx", tmp_path / "b.onnx") == {"a.onnx": "verified"}
    assert b"Neg" in (tmp_path / "b.onnx").read_bytes()


def test_external_data_and_samples_come_along(hub, out):
    hub.files["a.onnx"], hub.files["a.onnx_data"] = with_data("a.onnx_data", 1)
    hub.files["a.inputs/0.npz"] = sample(1)
    assert run(ZOO, out) == {"a.onnx": "verified"}
    assert (out / "a.onnx_data").exists()
    assert plan(ZOO, out).reasons == {}

    for name, content, reason in (
        ("a.onnx_data", with_data("", 2)[1], "the source's data a.onnx_data changed"),
        ("a.inputs/0.npz", sample(2), "the sample 0.npz changed"),
    ):
        hub.files[name] = content
        hub.requests.clear()
        assert plan(ZOO, out).reasons == {"a.onnx": reason}
        assert run(ZOO, out) == {"a.onnx": "verified"}
        assert [name in path for path in hub.downloads()] == [True]


def test_models_that_share_data_get_a_file_each(hub, out):
    hub.files["a.onnx"], hub.files["weights"] = with_data("weights", 1)
    hub.files["b.onnx"] = hub.files["a.onnx"]
    assert set(run(ZOO, out).values()) == {"verified"}
    assert {path.name for path in out.glob("*.data")} == {"a.onnx.data", "b.onnx.data"}


def test_data_outside_the_models_folder_is_never_asked_for(hub, out):
    hub.files["x/m.onnx"], hub.files["w"] = with_data("../w", 1)
    assert "outside the model's folder" in run(f"{ZOO}/x", out)["m.onnx"]
    assert len(hub.downloads()) == 1


def test_an_archive_is_a_model(hub, out):
    hub.files["x/m.gmill"] = b"".join(archive_chunks(from_proto(onnx.load_from_string(MODEL))))
    assert run(f"{ZOO}/x", out) == {"m.gmill": "verified"}
    assert run(f"{ZOO}/x/m.gmill", out / "one.onnx") == {"m.gmill": "verified"}
    assert (out / "m.onnx").read_bytes() == (out / "one.onnx").read_bytes()


def test_a_manifest_mixes_places_and_a_missing_model_fails_alone(hub, out, tmp_path):
    hub.files |= {"data/0.npz": sample(1), "data/1.npz": sample(2)}
    (tmp_path / "local.onnx").write_bytes(MODEL)
    (tmp_path / "zoo.yaml").write_text(
        f"""models:
        - {{source: "{ZOO}/*.onnx", variants: [fp32, fp16]}}
        - {{source: local.onnx, samples: "{ZOO}/data"}}
        - {{source: "{ZOO}/gone.onnx", output: gone.onnx}}
        """
    )
    results = run(tmp_path / "zoo.yaml", out)
    assert results.pop("gone.onnx") == f"{ZOO}/gone.onnx: there is no such file"
    assert list(results.values()) == ["verified"] * 3
    assert (out / "acme/zoo/a.fp16.onnx").exists()
    assert len(hub.downloads()) == 3


def test_calibration_may_be_remote(hub, out):
    hub.files |= {"data/a.calibration/0.npz": sample(1), "data/other.npz": sample(2)}
    [job] = plan(ZOO, out, precision="int8", calibration=f"{ZOO}/data").stale
    assert [job.remote[path].url for path in job.calibration] == [f"{ZOO}/data/a.calibration/0.npz"]


def test_a_damaged_copy_is_downloaded_again_and_a_used_one_is_marked(hub, out):
    [job] = plan(ZOO, out).stale
    run(ZOO, out)
    os.utime(index := job.source.parents[1] / "index.json", (0, 0))
    run(ZOO, out, force=True)
    assert index.stat().st_mtime > 0
    job.source.write_bytes(bytes(len(MODEL)))
    assert run(ZOO, out, force=True) == {"a.onnx": "verified"}
    assert len(hub.downloads()) == 2


def test_a_source_that_changes_after_the_plan_is_recorded_as_it_was_built(hub, out):
    [job] = plan(ZOO, out).stale
    hub.files["a.onnx"] = OTHER_MODEL
    assert build_directly(job, 1).status == "verified"
    assert plan(ZOO, out).reasons == {}
    hub.files["a.onnx"] = MODEL
    assert plan(ZOO, out).reasons == {"a.onnx": "the source changed"}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"{ZOO}/b.onnx", "does not exist"),
        (f"{ZOO}/nothing", "there is no .onnx, .gmill, .tflite or .circle file"),
        (f"{ZOO}@v9/a.onnx", "no such revision"),
        ("hf://acme/other/a.onnx", "no such repository; if it is private, set HF_TOKEN"),
        ("hf://acme/gated/a.onnx", "gated; accept its terms"),
    ],
)
def test_a_wrong_source_is_explained_after_one_request(url, message, hub, out):
    with pytest.raises(UsageError, match=message):
        plan(url, out)
    assert hub.count("GET", "acme") + hub.count("HEAD", "acme") == 1


@pytest.mark.parametrize(
    ("method", "part", "status"), [("GET", "/cdn/", 503), ("HEAD", "/resolve/", 0)]
)
def test_a_transient_error_is_retried(method, part, status, hub, out):
    hub.fail(method, part, status, times=3)
    assert run(ZOO, out) == {"a.onnx": "verified"}


@pytest.mark.parametrize(("status", "tries"), [(403, 1), (503, 4)])
def test_a_failed_download_leaks_no_credential(status, tries, hub, out, capfd, caplog):
    hub.fail("GET", "/cdn/", status, times=9)
    reason = run(ZOO, out)["a.onnx"]
    assert f"HTTP {status}" in reason
    assert len(hub.downloads()) == tries
    shown = reason + "".join(capfd.readouterr()) + caplog.text
    assert TOKEN not in shown and SIGNATURE not in shown


def test_an_outage_is_waited_for_once(hub, out, tmp_path):
    (tmp_path / "zoo.yaml").write_text(f"models: ['{ZOO}/a.onnx', '{ZOO}/b.onnx']")
    hub.fail("HEAD", "/resolve/", 503, times=99)
    assert all("HTTP 503" in reason for reason in run(tmp_path / "zoo.yaml", out).values())
    assert hub.count("HEAD", "/resolve/") == 4


@pytest.fixture
def waits(monkeypatch):
    """The seconds for which the Hub's client would have slept."""
    waits = []
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=waits.append))
    return waits


def test_a_listing_that_stalls_is_given_up_and_asked_for_again(hub, out, waits, monkeypatch):
    monkeypatch.setattr(hub_client, "_TIMEOUT_SECONDS", 0.5)
    answer, asked_again = hub.answer, threading.Event()

    def stalling(*request):
        if len(hub.requests) == 1:
            asked_again.wait(10)
        else:
            asked_again.set()
        return answer(*request)

    hub.answer = stalling
    assert plan(ZOO, out).reasons == {"a.onnx": "it is new"}
    assert asked_again.is_set()


@pytest.mark.parametrize(("method", "url"), [("GET", ZOO), ("HEAD", f"{ZOO}/a.onnx")])
def test_a_rate_limit_is_waited_out(method, url, hub, tmp_path, waits):
    hub.fail(method, "/acme/", 429, times=5, headers={"RateLimit": '"api";r=0;t=200'})
    assert plan(url, tmp_path).reasons == {"a.onnx": "it is new"}
    assert min(waits) >= 200


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (429, {"X-Error-Code": "EgressLimitReached"}, "limit on downloaded bytes"),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, "has disabled"),
        (404, {}, "HTTP 404"),
    ],
)
def test_a_lasting_refusal_is_named_at_once(status, headers, message, hub, out):
    hub.fail("HEAD", "/resolve/", status, headers=headers)
    with pytest.raises(UsageError, match=message):
        plan(f"{ZOO}/a.onnx", out)


@pytest.mark.slow
def test_prefect_retries_what_is_transient_and_stores_no_credential(hub, out, tmp_path):
    hub.files |= {"bad.onnx": b"not a model", "refused.onnx": OTHER_MODEL}
    hub.fail("GET", "/a.onnx?Signature", 503)
    hub.fail("GET", "/refused.onnx?Signature", 403, times=9)
    done = command("optimize", ZOO, out, "--json", "--verbose", "--jobs=1")
    statuses = {model["name"]: model["status"] for model in json.loads(done.stdout)["models"]}
    assert statuses == {"a.onnx": "verified", "bad.onnx": "failed", "refused.onnx": "failed"}
    assert len(hub.downloads()) == 4

    history = sqlite3.connect(tmp_path / "home/history/prefect.db")
    fetches = history.execute("select state_type, run_count from task_run where name = 'fetch'")
    assert sorted(fetches) == [("COMPLETED", 2), ("FAILED", 1), ("FAILED", 1)]
    kept = (done.stdout + done.stderr).encode() + all_bytes(tmp_path)
    assert TOKEN.encode() not in kept and SIGNATURE.encode() not in kept


def test_inspect_diff_and_verify_take_urls(hub, tmp_path, capfd):
    hub.files["m/b.onnx"], hub.files["m/b.data"] = with_data("b.data", 2)
    hub.files |= {"c.onnx": OTHER_MODEL, "a.inputs/own.npz": sample(1), "s/given.npz": sample(2)}
    (local := tmp_path / "a.onnx").write_bytes(MODEL)

    def says(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        return "".join(capfd.readouterr())

    assert json.loads(says("inspect", f"{ZOO}/m/b.onnx", "--json"))["external_data"] == {
        "b.data": 3 * 512 * 4
    }
    assert says("diff", local, f"{ZOO}/a.onnx").count("the same") == 5
    pair = "verify", f"{ZOO}/a.onnx", f"{ZOO}/c.onnx"
    assert "on sample own.npz" in says(*pair, status=1)
    assert "on sample given.npz" in says(*pair, "--samples", f"{ZOO}/s", status=1)
    assert "no .npz file" in says(*pair, "--samples", f"{ZOO}/m", status=2)
    assert "does not exist" in says("inspect", f"{ZOO}/none.onnx", status=2)
    assert len(hub.downloads()) == 6  # Each file once.
