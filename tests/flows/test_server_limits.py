"""Runs on a real server, behind a proxy that can shorten its pages and make it fail."""

import json

import httpx
import psutil
import pytest
from builds import Diary, finish, save_zoo, start_optimize, wait_for
from web_mocks import Proxy

from graphmill.flows.launch import run_with_prefect
from graphmill.flows.limits import PARAMETER_BYTES
from graphmill.flows.timetable import Timetable
from graphmill.pipeline.pool import Pool
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options

pytestmark = pytest.mark.slow

LONG_LIST = [f"{n}{'x' * 200}" for n in range(PARAMETER_BYTES // 200)]


class ShortPages(Proxy):
    def answer(self, method, path, headers, body):
        del headers["Accept-Encoding"]
        status, headers, body = super().answer(method, path, headers, body)
        if path.endswith("/filter"):
            return status, {}, json.dumps(json.loads(body)[:2]).encode()
        return status, headers, body


@pytest.fixture
def proxy(prefect_client_environment):
    with ShortPages(prefect_client_environment["PREFECT_API_URL"]).serving() as proxy:
        yield proxy


@pytest.fixture
def settings(prefect_client_environment, monkeypatch):
    for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING", "no_proxy"):
        monkeypatch.setenv(name, prefect_client_environment[name])
    return prefect_client_environment


def test_more_runs_than_fit_a_page_are_closed(proxy, settings):
    with Pool({**settings, "PREFECT_API_URL": f"{proxy.url}/api"}) as pool:
        assert pool.call("stranded_runs:close_a_zoo_of", 16, timeout=300) == {"Crashed"}


def test_a_poll_that_the_server_fails_stops_no_build(proxy, settings):
    with Pool({**settings, "PREFECT_API_URL": f"{proxy.url}/api"}) as pool:
        run = pool.call("stranded_runs:new_run", timeout=300)
        proxy.fail("GET", f"/flow_runs/{run}", 504)
        pool.call("stranded_runs:poll", run, timeout=300)
        assert not proxy.faults


def test_options_beyond_the_limit_on_parameters_still_run(settings, tmp_path):
    options = Options(passes="conv-mul", jobs=1, exclude=LONG_LIST)
    result = run_with_prefect(save_zoo(tmp_path / "zoo", "m"), tmp_path / "out", options, Diary())
    assert [model.status for model in result.models] == ["verified"]


def test_a_schedule_with_such_options_is_refused(settings):
    timetable = Timetable("/zoo", "/out", Options(exclude=LONG_LIST), "@daily", "UTC")
    with Pool(settings) as pool, pytest.raises(UsageError, match="at most 512 KiB"):
        pool.call("graphmill.flows.deployment:deploy", None, timetable, timeout=300)


def test_a_run_outlasts_the_deletion_of_a_models_run_but_not_of_its_own(settings, tmp_path):
    save_zoo(tmp_path / "zoo", "hang", "second/hang")
    marker, server = tmp_path / "hanging", settings["PREFECT_API_URL"]
    flags = ("--passes", "misbehave:marker=hanging", "--jobs=1")
    api = httpx.Client(base_url=server, auth=("tests", "secret"), trust_env=False, timeout=60)

    def running(name):
        query = {"flow_runs": {"name": {"like_": name}, "state": {"type": {"any_": ["RUNNING"]}}}}
        [run] = api.post("/flow_runs/filter", json=query).json()
        return f"/flow_runs/{run['id']}"

    run = start_optimize(tmp_path, *flags, destination="deleted")
    try:
        wait_for(lambda: marker.exists() or run.poll() is not None)
        marker.unlink()
        api.delete(running("hang.onnx")).raise_for_status()
        [worker] = [p for c in psutil.Process(run.pid).children() for p in c.children()]
        worker.kill()
        wait_for(lambda: marker.exists() or run.poll() is not None)
        assert run.poll() is None
        api.delete(running("zoo to deleted")).raise_for_status()
        status, _, errors = finish(run)
    finally:
        run.kill()
    assert "Traceback" not in errors
    assert (status, "the run was deleted" in errors) == (2, True), errors
