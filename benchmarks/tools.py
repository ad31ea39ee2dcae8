"""The optimizers, each called as its documentation tells a user to."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PEERS = {
    "onnxslim": "import onnxslim\nonnxslim.slim(source, target)",
    "onnxsim": "import onnx, onnxsim\nonnx.save(onnxsim.simplify(onnx.load(source))[0], target)",
    "onnxscript": (
        "import onnx_ir, onnxscript.optimizer\n"
        "onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(source)), target)"
    ),
    "onnxoptimizer": (
        "import onnx, onnxoptimizer\nonnx.save(onnxoptimizer.optimize(onnx.load(source)), target)"
    ),
    "onnxruntime": (
        "import onnxruntime as ort\n"
        "options = ort.SessionOptions()\n"
        "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC\n"
        "options.optimized_model_filepath = target\n"
        "ort.InferenceSession(source, options, providers=['CPUExecutionProvider'])"
    ),
}

_BARE = ("--direct", "--no-verify", "--jobs", "1")
MODES = {"graphmill": (), "graphmill bare": _BARE, "graphmill opset 23": (*_BARE, "--opset", "23")}
RERUN = "graphmill rerun"
"""The default run again, on what it has just published."""


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    peak_mb: float = 0
    """Of the largest single process."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.seconds + other.seconds, max(self.peak_mb, other.peak_mb))


def run_peer(peer: str, source: Path, target: Path) -> Cost:
    """One process for one model, as in a loop over a folder. A failure leaves no target."""
    program = f"import sys\nsource, target = sys.argv[1:]\n{PEERS[peer]}"
    return measure(["-c", program, str(source), str(target)])


def run_graphmill(zoo: Path, out: Path, home: Path, flags: Sequence[str]) -> Cost:
    command = ["-m", "graphmill", "optimize", str(zoo), str(out), *flags]
    return measure(command, GRAPHMILL_HOME=str(home), PREFECT_API_URL="")


def empty_cache(home: Path) -> None:
    shutil.rmtree(home / "cache", ignore_errors=True)


def measure(arguments: Sequence[str], **variables: str) -> Cost:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", **variables}
    # A child starts with its parent's peak, so a small process in between does the measuring.
    meter = (
        "import resource, subprocess, sys\n"
        "subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-S", "-c", meter, *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(seconds, int(process.stdout) * unit / 1e6)
