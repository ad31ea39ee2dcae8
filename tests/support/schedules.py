"""`graphmill schedule` as a process, and its server's API."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil
from builds import install_troubles, is_running, wait_for

FAR_AWAY = "0 0 29 2 *"
"""A cron line that leaves the runs to the test."""


def start_schedule(folder, *flags, log="schedule.log", python=sys.executable, **environment):
    """Of `folder/zoo` to `folder/out`, with the plug-in `troubles`."""
    path = os.pathsep.join(install_troubles(folder))
    with (folder / log).open("w") as output:
        return subprocess.Popen(
            [python, "-m", "graphmill", "schedule", "zoo", "out", "--port", "0", *flags],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": path, "no_proxy": "127.0.0.1", **environment},
            stdout=output,
            stderr=output,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


@contextmanager
def running_schedule(folder, *flags, **environment):
    process = start_schedule(folder, *flags, **environment)
    try:
        schedule = Schedule(process, folder / "schedule.log")
        schedule.url = schedule.wait_for_line(r"The runs are at (\S+)")[1].removesuffix("/api")
        password = environment.get("GRAPHMILL_UI_PASSWORD")
        auth = tuple(password.split(":")) if password else None
        with httpx.Client(
            base_url=f"{schedule.url}/api", auth=auth, trust_env=False, timeout=120
        ) as schedule.api:
            yield schedule
    finally:
        process.kill()
        process.wait()


class Schedule:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait_for_line(self, pattern):
        def find():
            has_ended, text = self.process.poll() is not None, self.log.read_text()
            found = re.search(pattern, text)
            assert found or not has_ended, text
            return found

        return wait_for(find)

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self):
        [deployment] = [
            deployment
            for deployment in self.post("/deployments/filter")
            if "graphmill-schedule" in deployment["tags"]
            and deployment["parameters"].get("destination") == str(self.log.parent / "out")
        ]
        return deployment

    def runs(self, *states):
        """The zoo's runs that have these states, in the order in which they were due."""
        query = {"deployment_id": {"any_": [self.deployment()["id"]]}}
        runs = self.post("/flow_runs/filter", flow_runs=query, sort="EXPECTED_START_TIME_ASC")
        return [run for run in runs if not states or run["state_name"] in states]

    def run(self, **parameters):
        """What "Custom run" does in the UI. Returns the run once it has ended."""
        path = f"/deployments/{self.deployment()['id']}/create_flow_run"
        return self.ended(self.post(path, parameters=parameters))

    def ended(self, run):
        def read():
            now = self.api.get(f"/flow_runs/{run['id']}").json()
            return now["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and now

        return wait_for(read, pause=0.5)

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def listening(self):
        addresses = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                addresses += [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        return addresses

    def stop(self, how):
        """The exit status, once none of its processes is left."""
        processes = self.processes()
        self.process.send_signal(how)
        status = self.process.wait(timeout=120)
        wait_for(lambda: not any(map(is_running, processes)), 30)
        return status
