"""A zoo on S3, built in shards by Prefect workers that may die."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import count

import pytest
import yaml
from builds import is_running, save_model, wait_for
from machines import DEPLOYMENTS, PREFECT, Machine
from zoo_files import records_of

from graphmill.planning.destinations import open_destination
from graphmill.planning.runs import last_run

pytestmark = pytest.mark.services

POOL = "cluster"
MODELS = ["a.onnx", "b.onnx", "c.onnx", "d.onnx"]
FINAL = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}


class Cluster:
    def __init__(self, server, s3, folder, stack):
        self.api, self.s3, self.folder, self.stack = server.api, s3, folder, stack
        self.environment = {**server.environment, **s3.environment}
        self.settings = {**os.environ, **self.environment}
        self.machines, self.numbers = [], count()

    def deploy(self):
        """The shipped deployments, on a pool of their own and without the nightly schedule."""
        project = yaml.safe_load((DEPLOYMENTS / "prefect.yaml").read_text())
        for deployment in project["deployments"]:
            deployment["work_pool"] = {**deployment["work_pool"], "name": POOL}
            deployment["schedules"] = []
        (self.folder / "prefect.yaml").write_text(yaml.safe_dump(project))
        for command in (["work-pool", "create", POOL, "--type", "process"], ["deploy", "--all"]):
            subprocess.run([*PREFECT, *command], cwd=self.folder, env=self.settings, check=True)

    def two_machines(self):
        self.machines = [machine for machine in self.machines if machine.process.poll() is None]
        while len(self.machines) < 2:
            machine = Machine(self.folder / f"machine{next(self.numbers)}", POOL, self.environment)
            self.machines.append(self.stack.enter_context(machine))
        for machine in self.machines:
            machine.wait_until(machine.is_ready)

    def new_zoo(self):
        bucket = self.s3.bucket()
        for name in MODELS:
            model = save_model(self.folder / name, seed=next(self.numbers))
            self.s3.fs.put(str(model), f"{bucket}/zoo/{name}")
        return {"source": f"{bucket}/zoo", "destination": f"{bucket}/out"}

    def start(self, deployment, **parameters):
        url = f"/deployments/{self.deployment(deployment)}/create_flow_run"
        created = self.api.post(url, json={"parameters": parameters})
        assert created.is_success, created.text
        return created.json()["id"]

    def start_zoo(self, **options):
        """The run, its destination, the machine that has taken it, and the other one."""
        self.two_machines()
        options = {"shards": 2, "jobs": 1, "passes": "hold", "heartbeat_timeout": 20, **options}
        ends = self.new_zoo()
        run = self.start("graphmill-zoo/nightly", **ends, options=options)
        [first] = wait_for(lambda: [m for m in self.machines if m.has_taken(run)])
        [other] = [machine for machine in self.machines if machine is not first]
        return run, open_destination(ends["destination"]), first, other

    def deployment(self, name):
        return self.api.get(f"/deployments/name/{name}").json()["id"]

    def runs(self, **conditions):
        return self.api.post("/flow_runs/filter", json={"flow_runs": conditions}).json()

    def children(self, run):
        return {run["name"]: run for run in self.runs(parent_flow_run_id={"any_": [run]})}

    def state(self, run):
        return self.api.get(f"/flow_runs/{run}").json()["state"]

    def end_of(self, run):
        wait_for(lambda: self.state(run)["type"] in FINAL, 300)
        return self.state(run)

    def wait_until_held(self, run, machine):
        wait_for(lambda: machine.held() or self.state(run)["type"] in FINAL, 300)
        assert machine.held(), self.state(run)
        return machine.held()


@pytest.fixture(scope="module")
def cluster(prefect_server, s3, tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(prefect_server, s3, tmp_path_factory.mktemp("cluster"), stack)
        cluster.deploy()
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def abandoned(cluster):
    """A run as a dead machine leaves it. It grows old while the other tests run."""
    deployment = cluster.api.get("/deployments/name/graphmill-zoo/model").json()
    run = {
        "flow_id": deployment["flow_id"],
        "deployment_id": deployment["id"],
        "state": {"type": "RUNNING"},
        "labels": {"graphmill.pulse": True},
    }
    return cluster.api.post("/flow_runs/", json=run).json()["id"], time.monotonic()


def assert_published(destination):
    assert all(destination.exists(name) for name in MODELS)
    assert sorted(record.target for record in records_of(destination)) == MODELS
    assert all(name.encode() in destination.read("report.html") for name in MODELS)
    assert destination.names(".graphmill/shards/") == []


def test_every_model_is_published_though_a_shards_machine_dies(cluster):
    run, destination, _, victim = cluster.start_zoo()
    victim.hold()
    finished, interrupted = cluster.wait_until_held(run, victim)
    victim.kill()

    end = cluster.end_of(run)
    assert (end["type"], end["message"]) == ("COMPLETED", "4 built, 0 up to date")
    assert_published(destination)
    assert [model.status for model in last_run(destination).models] == ["verified"] * 4

    shards = cluster.children(run)
    [dead] = [shard for shard in shards.values() if shard["state_type"] != "COMPLETED"]
    assert (len(shards), dead["state_type"]) == (3, "CRASHED")
    assert "no sign of life" in dead["state"]["message"]
    states = {name: model["state_type"] for name, model in cluster.children(dead["id"]).items()}
    assert states == {finished: "COMPLETED", interrupted: "CRASHED"}
    assert list(cluster.children(shards[f"{dead['name']}, attempt 2"]["id"])) == [interrupted]
    assert ".onnx" not in str(dead["parameters"])


def test_a_shard_that_keeps_dying_fails_its_models(cluster):
    deployment = f"/deployments/{cluster.deployment('graphmill-shard/shard')}"
    cluster.api.patch(deployment, json={"job_variables": {"command": "false"}}).raise_for_status()
    cluster.two_machines()
    ends = cluster.new_zoo()
    command = [sys.executable, "-m", "graphmill", "optimize", *ends.values(), "--shards", "1"]
    try:
        done = subprocess.run(command, env=cluster.settings, capture_output=True, text=True)
    finally:
        cluster.api.patch(deployment, json={"job_variables": {}})
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    failed = last_run(open_destination(ends["destination"])).failed
    assert [model.name for model in failed] == MODELS
    assert all("its shard died 3 times in a row: " in model.reason for model in failed)


def test_cancelling_the_zoo_cancels_its_shards(cluster):
    run, destination, _, other = cluster.start_zoo(heartbeat_timeout=600)
    other.hold()
    finished, _ = cluster.wait_until_held(run, other)
    builders = [child for child in other.children() if "graphmill" in " ".join(child.cmdline())]
    cluster.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})

    assert cluster.end_of(run)["type"] == "CANCELLED"
    assert builders
    wait_for(lambda: not any(map(is_running, builders)))
    other.release()
    wait_for(lambda: {s["state_type"] for s in cluster.children(run).values()} == {"CANCELLED"})
    assert [record.target for record in records_of(destination)] == [finished]


def test_the_only_worker_left_takes_over_from_a_dead_zoo_run(cluster):
    run, destination, victim, survivor = cluster.start_zoo(shards=1, heartbeat_timeout=20)
    survivor.hold()
    cluster.wait_until_held(run, survivor)
    victim.kill()

    assert cluster.end_of(run)["type"] == "CRASHED"
    [again] = wait_for(lambda: cluster.runs(idempotency_key={"any_": [f"after {run}"]}))
    wait_for(lambda: survivor.has_taken(again["id"]))
    survivor.release()
    end = cluster.end_of(again["id"])
    assert (end["type"], end["message"]) == ("COMPLETED", "3 built, 1 up to date")
    assert_published(destination)


def test_the_next_run_closes_a_dead_run_that_nobody_has_noticed(cluster, abandoned):
    dead, since = abandoned
    cluster.two_machines()
    wait_for(lambda: time.monotonic() - since > 15)
    assert cluster.state(dead)["type"] == "RUNNING"
    ends = {"source": str(cluster.folder / "none.onnx"), "destination": str(cluster.folder / "out")}
    cluster.end_of(cluster.start("graphmill-zoo/model", **ends, options={"heartbeat_timeout": 15}))
    assert cluster.state(dead)["type"] == "CRASHED"
