import http.client
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from builds import Diary, finish, flow_runs, save_zoo, start_optimize, task_runs, wait_for
from zoo_files import contents

from graphmill.flows.launch import run_with_prefect, serve_ui
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options


def test_a_run_records_the_zoo_each_model_and_each_task(tmp_path, private_home):
    zoo = save_zoo(tmp_path / "[zoo]", "<b>{x}%", "deep/m")
    (zoo / "empty.onnx").touch()
    options, diary = Options(jobs=1, cache_dir=tmp_path / "cache"), Diary()
    before = dict(os.environ), set(psutil.Process().children())
    result = run_with_prefect(zoo, tmp_path / "out", options, diary)
    assert (dict(os.environ), set(psutil.Process().children())) == before

    assert [model.status for model in result.models] == ["verified", "verified", "failed"]
    runs = dict(flow_runs(private_home))
    assert runs["[zoo] to out"] == runs["empty.onnx"] == "Failed"
    for model in result.models[:2]:
        names = ["import", *(step.name for step in model.passes), "serialize", "verify", "publish"]
        tasks = task_runs(private_home, model.name)
        assert runs[model.name] == "Completed"
        assert [name for name, _ in tasks] == names
        assert [state for _, state in tasks].count("Cached") == model.tasks_cached
        assert [state for _, state in tasks].count("Completed") == model.tasks_run
        heard = [step for name, step in diary.events if name == model.name]
        assert heard == ["started", *names, "verified"]


def test_the_server_wants_its_password_and_its_own_name(prefect_client_environment):
    address = urlsplit(prefect_client_environment["PREFECT_API_URL"])

    def status(**headers):
        connection = http.client.HTTPConnection(address.netloc, timeout=300)
        connection.request("POST", "/api/flow_runs/count", "{}", headers)
        return connection.getresponse().status

    assert address.hostname == "127.0.0.1"
    assert status() == 401
    assert status(Host="other.test") == 400


@pytest.mark.slow
def test_a_configured_server_that_is_down_is_named(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/api"
        monkeypatch.setenv("PREFECT_API_URL", f"http://me:secret@{address}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(UsageError, match=f"cannot reach .* at http://{address}") as caught:
            run_with_prefect(save_zoo(tmp_path / "zoo", "m"), tmp_path / "out", Options(), Diary())
    assert "secret" not in str(caught.value)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"cannot listen on port {port}"):
            serve_ui(port, print)


def test_an_unwritable_home_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRAPHMILL_HOME", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="cannot keep the run history"):
        run_with_prefect(save_zoo(tmp_path / "zoo", "m"), tmp_path / "out", Options(), Diary())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--passes", "nonsense"], "unknown pass"), (["--cache-dir", "zoo/m.onnx"], "the cache")],
)
def test_a_wrong_request_is_refused_before_any_work(tmp_path, flags, message):
    save_zoo(tmp_path / "zoo", "m")
    status, _, errors = finish(start_optimize(tmp_path, *flags))
    assert status == 2 and message in errors and "Traceback" not in errors
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_damaged_history_is_named(tmp_path):
    save_zoo(tmp_path / "zoo", "m")
    (tmp_path / "history").mkdir()
    (tmp_path / "history" / "prefect.db").write_text("not a database" * 100)
    status, _, errors = finish(start_optimize(tmp_path, GRAPHMILL_HOME=str(tmp_path)))
    assert status == 2 and f"delete {tmp_path / 'history'}" in errors and "Traceback" not in errors


@pytest.mark.slow
def test_a_configured_server_is_used(tmp_path, private_home, prefect_client_environment):
    save_zoo(tmp_path / "zoo", "configured")
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    url, password = (prefect_client_environment[name] for name in names)
    home = {"GRAPHMILL_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
    status, _, errors = finish(start_optimize(tmp_path, PREFECT_API_URL=url, **home))
    assert status == 2 and "HTTP 401" in errors

    (tmp_path / ".env").write_text(f"PREFECT_API_AUTH_STRING={password}")
    assert finish(start_optimize(tmp_path, PREFECT_API_URL=url, **home))[0] == 0
    assert ("configured.onnx", "Completed") in flow_runs(private_home)
    assert not (tmp_path / "home" / "history").exists()


@pytest.mark.slow
def test_two_runs_at_once_on_a_new_home(tmp_path):
    save_zoo(tmp_path / "zoo", "a", "b")
    home = tmp_path / "new home?%20"
    runs = [start_optimize(tmp_path, destination=out, GRAPHMILL_HOME=str(home)) for out in "xy"]
    assert [finish(run)[0] for run in runs] == [0, 0]
    assert [state for _, state in flow_runs(home)] == ["Completed"] * 6
    assert contents(tmp_path / "x") == contents(tmp_path / "y")


@pytest.mark.slow
def test_verbose_shows_the_log_and_no_request_is_retried(tmp_path):
    save_zoo(tmp_path / "zoo", *"abcdef")
    run = start_optimize(tmp_path, "--verbose", "--jobs", "2", PREFECT_LOGGING_LEVEL="DEBUG")
    status, _, errors = finish(run)
    assert status == 0 and "Finished in state" in errors
    assert "retryable status" not in errors


@pytest.mark.slow
def test_the_zoo_flow_runs_inside_a_flow_of_the_user(tmp_path, prefect_client_environment):
    save_zoo(tmp_path / "zoo", "m")
    script = """
from prefect import flow
from graphmill.flows import zoo_flow
print(flow(lambda: zoo_flow("zoo", "out").models[0].status, name="mine")())
open("zoo/broken.onnx", "w").close()
try:
    zoo_flow("zoo", "out")
except Exception as error:
    print(error, len(error.result.models))
"""
    command, environment = [sys.executable, "-c", script], prefect_client_environment
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert printed == b"verified\n1 of 2 models failed: broken.onnx 2\n"


@pytest.mark.slow
def test_a_worker_keeps_nothing_of_its_earlier_models(tmp_path, prefect_client_environment):
    save_zoo(tmp_path / "zoo", "a", "b", "c", "d")
    script = """
import gc
from prefect import get_client
from graphmill import ModelResult, Options
from graphmill.flows.model import model_flow, run_in_worker
from graphmill.planning.plan import make_plan
for job in make_plan("zoo", "out", Options()).stale:
    run = get_client(sync_client=True).create_flow_run(model_flow)
    assert run_in_worker(job, 1, run).status == "verified"
gc.collect()
print(sum(type(thing) is ModelResult for thing in gc.get_objects()))
"""
    command, environment = [sys.executable, "-c", script], prefect_client_environment
    # The first one starts Prefect's senders, and the last one's run is still at hand.
    assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) <= 2


@pytest.mark.slow
def test_the_api_works_twice_from_standard_input_beside_prefect(tmp_path):
    save_zoo(tmp_path / "zoo", "m")
    for package in ("flows", "tasks"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    script = """
import asyncio, os, prefect, graphmill
before = dict(os.environ)
async def cell():
    return graphmill.optimize("zoo", "two")
for result in (graphmill.optimize("zoo", "one"), asyncio.run(cell())):
    print(result.models[0].status)
assert dict(os.environ) == before
"""
    done = subprocess.run(
        [sys.executable, "-"], input=script, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("verified\nverified\n", "")


@pytest.mark.slow
def test_the_ui_is_served_on_loopback_until_ctrl_c():
    pages, servers = [], []
    others = set(psutil.Process().children())

    def visit(url):
        servers.extend(set(psutil.Process().children()) - others)
        listening = [c.laddr for s in servers for c in s.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", urlsplit(url).port)]
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)
        connection.request("GET", "/v2/runs", headers={"Accept": "text/html"})
        pages.append(connection.getresponse().read())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        serve_ui(0, visit)
    assert b"<html" in pages[0]
    wait_for(lambda: not any(server.is_running() for server in servers))
