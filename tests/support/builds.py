"""Zoos, commands and looks at processes for tests that run whole builds."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

SUPPORT = Path(__file__).parent


def save_model(path, *, seed=0, external=False):
    """Conv and Mul, which fold into a weight that is large enough to be spilled to the store.

    The graph is named after the file, which tells the pass `misbehave` what to do.
    """
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "g (float[N,48,4,4] x) => (float[N,48,2,2] y) <float k = {3}>"
        "{ c = Conv(x, w) m = Mul(c, k) y = Relu(m) }"
    )
    model.graph.name = path.stem
    weight = np.random.default_rng(seed).normal(size=(48, 48, 3, 3)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}_data")
    return path


def save_zoo(folder, *names):
    for name in names:
        save_model(folder / f"{name}.onnx")
    return folder


def install_troubles(folder):
    """The entries of `sys.path` that make the plug-in `troubles` an installed one."""
    info = folder / "plugins" / "troubles-1.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: troubles\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphmill.plugins]\ntroubles = troubles\n")
    return [str(info.parent), str(SUPPORT)]


def own_mounts():
    """The start of a command that may mount a small disk, which no other process sees."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    trial = [*prefix, "mount", "-t", "tmpfs", "none", tempfile.gettempdir()]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this system gives users no mount namespaces")
    return prefix


def start_optimize(folder, *flags, destination="out", prefix=(), **environment):
    """Optimize `folder/zoo` from the command line, with the plug-in `troubles`."""
    path = os.pathsep.join(install_troubles(folder))
    command = [sys.executable, "-m", "graphmill", "optimize", "zoo", destination]
    return subprocess.Popen(
        [*prefix, *command, "--json", *flags],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A suite that runs in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    """The exit status, the models by their stems, and standard error."""
    output, errors = process.communicate(timeout=300)
    models = json.loads(output).get("models", []) if output else []
    return process.returncode, {Path(model["name"]).stem: model for model in models}, errors


def wait_for(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def flow_runs(home):
    """The name and state of each flow run in the private history, oldest first."""
    return _query(home, "SELECT name, state_name FROM flow_run ORDER BY created")


def task_runs(home, flow_run):
    """The same for the tasks of the latest flow run of this name."""
    latest = "SELECT id FROM flow_run WHERE name = ? ORDER BY created DESC LIMIT 1"
    query = f"SELECT name, state_name FROM task_run WHERE flow_run_id = ({latest})"
    return _query(home, f"{query} ORDER BY start_time", flow_run)


def _query(home, query, *values):
    with closing(sqlite3.connect(home / "history" / "prefect.db", timeout=30)) as database:
        return database.execute(query, values).fetchall()


class Diary:
    """A listener."""

    def __init__(self):
        self.events = []

    def started(self, name):
        self.events.append((name, "started"))

    def stepped(self, name, step):
        self.events.append((name, step))

    def finished(self, result):
        self.events.append((result.name, str(result.status)))
