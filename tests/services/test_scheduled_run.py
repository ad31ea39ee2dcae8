"""A schedule that fires, its alert, and its run's page in the UI."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from builds import save_model, wait_for
from playwright.sync_api import expect
from schedules import running_schedule

pytestmark = pytest.mark.services

MANUAL = Path(__file__).parents[2] / "docs" / "schedules.md"
NAMES = ["<script>.onnx", "=cmd.onnx", "[x](y).onnx"]
BROKEN = '<img src=x> "[a](b)".onnx'


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def make_documented_alert(schedule, webhook):
    [script] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    settings = {
        "PREFECT_API_URL": f"{schedule.url}/api",
        "WEBHOOK_URL": f"http://127.0.0.1:{webhook.server_port}",
        "no_proxy": "127.0.0.1",
        "DO_NOT_TRACK": "1",
    }
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **settings}, check=True)


def shows_as_text(page, *texts, part="[role=tabpanel]:visible"):
    for text in texts:
        expect(page.locator(part).get_by_text(text).first).to_be_visible(timeout=60_000)
    assert not page.locator('a[href="y"], a[href="b"], img[src="x"]').count()


def test_a_schedule_fires_shows_its_run_and_alerts(tmp_path, webhook, page):
    for seed, name in enumerate(NAMES):
        save_model(tmp_path / "zoo" / name, seed=seed)
    flags = ["--cron", "* * * * *", "--passes", "conv-mul", "--jobs", "1"]
    with running_schedule(tmp_path, *flags, GRAPHMILL_HOME=str(tmp_path / "home")) as schedule:
        make_documented_alert(schedule, webhook)
        [built, *_] = wait_for(lambda: schedule.runs("Completed", "Failed", "Crashed"), pause=1)
        assert built["auto_scheduled"] and built["state"]["message"] == "3 built, 0 up to date"
        pause = f"/deployments/{built['deployment_id']}/pause_deployment"
        schedule.api.post(pause).raise_for_status()

        assert schedule.run()["state"]["message"] == "0 built, 3 up to date"
        assert not webhook.posts

        (tmp_path / "zoo" / BROKEN).write_text("not a model")
        failed = schedule.run(options={"force": True})
        [alert] = wait_for(lambda: webhook.posts, 60)
        assert alert["text"].startswith(f"zoo to out: 1 of 4 models failed: {BROKEN} ")
        # A run's page redraws its graph for every frame, which takes a whole core without a GPU.
        page.add_init_script("requestAnimationFrame = f => setTimeout(f, 1000, performance.now())")
        page.goto(alert["text"].rpartition(" ")[2])
        expect(page.get_by_text("zoo to out").first).to_be_visible(timeout=60_000)

        def artifacts(run):
            query = {"flow_run_id": {"any_": [run["id"]]}}
            found = schedule.post("/artifacts/filter", artifacts=query)
            return {artifact["description"]: artifact for artifact in found}

        assert artifacts(failed)["4 of 4 models done"]["data"] == 100
        children = {"parent_flow_run_id": {"any_": [failed["id"]]}, "name": {"any_": [NAMES[2]]}}
        [model] = schedule.post("/flow_runs/filter", flow_runs=children)
        page.goto(f"{schedule.url}/v2/runs/flow-run/{failed['id']}")
        shows_as_text(page, *(f"{name}: verified" for name in NAMES))
        page.get_by_role("tab", name="Subflow Runs").click()
        shows_as_text(page, *NAMES, BROKEN)
        page.get_by_role("tab", name="Artifacts").click()
        shows_as_text(page, "Summary", "4 of 4 models done")
        page.goto(f"{schedule.url}/v2/runs/flow-run/{model['id']}")
        page.get_by_role("tab", name="Task Runs").click()
        shows_as_text(page, "conv-mul", "Cached")
        summary, passes = artifacts(failed)["Summary"], artifacts(model)["Passes"]
        for ui in (f"{schedule.url}/v2", schedule.url):
            page.goto(f"{ui}/artifacts/artifact/{summary['id']}")
            shows_as_text(page, *NAMES, BROKEN, part="body")
            page.goto(f"{ui}/artifacts/artifact/{passes['id']}")
            shows_as_text(page, NAMES[2], "conv-mul", part="body")
        page.close()

        (tmp_path / "zoo").rename(tmp_path / "moved")
        assert schedule.run()["state"]["message"] == f"{tmp_path / 'zoo'} does not exist"
        assert "does not exist" in wait_for(lambda: webhook.posts[1:], 60)[0]["text"]
        assert schedule.stop(signal.SIGINT) == 130
    assert "Traceback" not in schedule.log.read_text()
