"""Prefect workers that share nothing but the server and S3, as machines of a cluster do."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from builds import install_troubles
from daemons import Daemon
from dotenv import dotenv_values

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"
PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]


class Machine(Daemon):
    def __init__(self, folder, pool, environment):
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        settings = {
            **os.environ,
            **dotenv_values(DEPLOYMENTS / "worker.env"),
            **environment,
            "GRAPHMILL_HOME": str(self.home),
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PYTHONPATH": os.pathsep.join(install_troubles(folder)),
            "TMPDIR": str(folder),
        }
        command = [*PREFECT, "worker", "start", "--pool", pool, "--limit", "1"]
        super().__init__(command, folder / "worker.log", cwd=folder, env=settings)

    def is_ready(self):
        return "started!" in self.log.read_text()

    def has_taken(self, run):
        return run in self.log.read_text().replace("\n", "")

    def hold(self):
        (self.home / "hold").mkdir()

    def held(self):
        """Once it is stuck in the pass `hold`: the model that it has finished, and the next."""
        seen = sorted((self.home / "hold").iterdir(), key=lambda path: path.stat().st_mtime_ns)
        return [f"{path.name}.onnx" for path in seen] if len(seen) > 1 else None

    def release(self):
        shutil.rmtree(self.home / "hold")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        """The worker goes first, so that it cannot tell the server about its flow's process."""
        children = self.children()
        super().kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
