"""Crashes, hangs, kills and Ctrl-C, on the command line."""

import json
import shutil
import signal
import urllib.request
from base64 import b64encode
from contextlib import contextmanager, suppress

import psutil
import pytest
from builds import (
    finish,
    flow_runs,
    is_running,
    own_mounts,
    save_model,
    save_zoo,
    start_optimize,
    task_runs,
    wait_for,
)
from zoo_files import contents

pytestmark = pytest.mark.slow


@contextmanager
def hanging_run(folder, *flags, **environment):
    """A run whose one model is stuck in a pass. No process of it may be left afterwards."""
    save_zoo(folder / "zoo", "hang")
    passes = "conv-mul,misbehave:marker=hanging"
    run = start_optimize(folder, "--passes", passes, *flags, destination=folder.name, **environment)
    try:
        wait_for(lambda: (folder / "hanging").exists() or run.poll() is not None)
        children = psutil.Process(run.pid).children(recursive=True)
        yield run
    finally:
        run.kill()
        run.communicate()
    wait_for(lambda: not any(map(is_running, children)), 30)


def states(home, folder):
    """Those of the zoo's run in this folder and of the model that came after it."""
    runs = flow_runs(home)
    index = [name for name, _ in runs].index(f"zoo to {folder.name}")
    return runs[index][1], runs[index + 1][1]


def test_a_worker_that_dies_fails_its_model_alone(tmp_path, private_home):
    expected = {"segfault": "Crashed", "killed": "Crashed", "hang": "TimedOut", "bug": "Failed"}
    save_zoo(tmp_path / "zoo", "fine", *expected)
    flags = ["--passes", "conv-mul,misbehave", "--timeout", "15", "--jobs", "2"]
    status, models, errors = finish(start_optimize(tmp_path, *flags))
    assert status == 1 and "Traceback" not in errors
    assert set(contents(tmp_path / "out")) == {"fine.onnx"}
    assert 'timed out after 15 s in "misbehave"' in models["hang"]["reason"]
    runs = dict(flow_runs(private_home))
    assert (runs["zoo to out"], runs["fine.onnx"]) == ("Failed", "Completed")
    for name, state in expected.items():
        *earlier, last = task_runs(private_home, f"{name}.onnx")
        assert (runs[f"{name}.onnx"], last) == (state, ("misbehave", state))
        assert [state for _, state in earlier] == ["Completed"] * 3


@pytest.mark.parametrize("flags", [[], ["--direct"]], ids=["prefect", "direct"])
def test_ctrl_c_stops_everything(tmp_path, private_home, flags):
    with hanging_run(tmp_path, *flags) as run:
        run.send_signal(signal.SIGINT)
        status, _, errors = finish(run)
    assert status == 130 and "Traceback" not in errors
    assert not any((tmp_path / tmp_path.name / ".graphmill" / "staging").iterdir())
    if not flags:
        assert states(private_home, tmp_path) == ("Cancelled", "Cancelled")
        assert task_runs(private_home, "hang.onnx")[-1] == ("misbehave", "Cancelled")


def test_a_killed_run_is_marked_crashed_later_and_a_live_one_is_not(tmp_path, private_home):
    killed, live = tmp_path / "killed", tmp_path / "live"
    with hanging_run(killed):
        wait_for(lambda: ("misbehave", "Running") in task_runs(private_home, "hang.onnx"))
    assert states(private_home, killed) == ("Running", "Running")
    with hanging_run(live):
        assert states(private_home, killed) == ("Crashed", "Crashed")
        save_zoo(tmp_path / "zoo", "fine")
        assert finish(start_optimize(tmp_path))[0] == 0
        assert states(private_home, live) == ("Running", "Running")


def test_a_run_stops_when_it_is_cancelled_on_the_server(
    tmp_path, private_home, prefect_client_environment
):
    server = {name: value for name, value in prefect_client_environment.items() if "_API_" in name}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, body):
        password = b64encode(server["PREFECT_API_AUTH_STRING"].encode()).decode()
        headers = {"Authorization": f"Basic {password}", "Content-Type": "application/json"}
        url, data = server["PREFECT_API_URL"] + path, json.dumps(body).encode()
        return json.load(opener.open(urllib.request.Request(url, data, headers)))

    with hanging_run(tmp_path, no_proxy="127.0.0.1", **server) as run:
        named = {"flow_runs": {"name": {"any_": [f"zoo to {tmp_path.name}"]}}}
        [zoo] = post("/flow_runs/filter", named)
        post(f"/flow_runs/{zoo['id']}/set_state", {"state": {"type": "CANCELLING"}, "force": True})
        assert finish(run)[0] == 130
    assert states(private_home, tmp_path) == ("Cancelled", "Cancelled")


@pytest.fixture
def expected(tmp_path):
    """Makes a zoo, and gives the bytes of its outputs."""
    for seed in range(4):
        save_model(tmp_path / "zoo" / f"{seed}.onnx", seed=seed, external=seed % 2)
    assert finish(start_optimize(tmp_path, "--direct", destination="direct"))[0] == 0
    return models_in(tmp_path / "direct")


def models_in(folder):
    return {name: content for name, content in contents(folder).items() if ".onnx" in name}


def listening(processes):
    with suppress(psutil.NoSuchProcess):
        return [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    return []


def test_killed_runs_leave_no_process_and_the_next_gives_the_same_bytes(tmp_path, expected):
    out, cache = tmp_path / "out", tmp_path / "cache"
    moments = [
        lambda: True,  # The server is still starting.
        lambda: any(cache.glob("*/graphs/*")),
        lambda: models_in(out),
    ]
    for has_come in moments:
        with start_optimize(tmp_path, "--cache-dir", cache, "--jobs", "1") as run:
            try:
                parent = psutil.Process(run.pid)
                addresses = wait_for(lambda p=parent: listening(p.children(recursive=True)))
                wait_for(has_come)
                children = parent.children(recursive=True)
                addresses += listening([parent, *children])
            finally:
                run.kill()
        wait_for(lambda children=children: not any(map(is_running, children)), 30)
        assert set(addresses) == {"127.0.0.1"}
        assert models_in(out).items() <= expected.items()
    assert finish(start_optimize(tmp_path, "--cache-dir", cache))[0] == 0
    assert models_in(out) == expected
    assert not [*out.glob(".graphmill/staging/*"), *cache.glob("*/leases/*"), *cache.rglob("*.tmp")]


def test_two_runs_share_a_destination_and_a_cache_that_both_keep_emptying(tmp_path, expected):
    flags = ["--cache-dir", "cache", "--cache-limit", "0", "--jobs", "1"]
    runs = [start_optimize(tmp_path, *flags) for _ in range(2)]
    for status, models, errors in [finish(run) for run in runs]:
        assert status == 0, (models, errors)
    assert models_in(tmp_path / "out") == expected
    assert not list(tmp_path.glob("cache/*/graphs/*"))


def test_a_full_disk_under_the_cache_is_named_and_harms_nothing(tmp_path, expected):
    script = 'mount -t tmpfs -o size=520k none small && exec "$@"'
    (tmp_path / "small").mkdir()
    shutil.copytree(tmp_path / "direct", tmp_path / "out")
    prefix = [*own_mounts(), "sh", "-c", script, "sh"]
    flags = ["--force", "--jobs", "1", "--cache-dir", "small"]
    status, models, errors = finish(start_optimize(tmp_path, *flags, prefix=prefix))
    reasons = [model["reason"] for model in models.values() if model["status"] == "failed"]
    assert status == 1 and "Traceback" not in errors
    assert all("the cache" in reason and "No space left" in reason for reason in reasons), reasons
    assert models_in(tmp_path / "out") == expected
