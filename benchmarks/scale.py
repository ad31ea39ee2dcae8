"""Build zoos of many small distinct models through Prefect: `python -m benchmarks.scale`.

Prints a Markdown table with a column for each size. Every size starts with an empty cache and an
empty history. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil

_ROLES = ("parent", "zoo flow", "worker", "server")
_SAMPLE_SECONDS = 0.5
_EARLY = 0.2
"""The share of the models after which start-up is over."""
_RERUNS = 3
_MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
small (float[N,3,8,8] x) => (float[N,{classes}] y) <int64[2] rows = {{0, -1}}> {{
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    n = BatchNormalization(c, scale, shift, mean, variance)
    r = Relu(n)
    i = Identity(r)
    p = GlobalAveragePool(i)
    f = Reshape(p, rows)
    m = MatMul(f, head)
    y = Add(m, bias)
}}"""


@dataclass(frozen=True)
class Sample:
    seconds: float
    published: int
    resident: dict[str, int]
    """By role, the bytes of its largest process."""
    cpu: dict[str, float]


def save_model(path: Path, seed: int) -> None:
    """Every model has weights of its own, so none finds another's passes in the cache."""
    random, channels, classes = np.random.default_rng(seed), 8 + seed % 9, 2 + seed % 7
    model = onnx.parser.parse_model(_MODEL.format(classes=classes))
    shapes = {"w": [channels, 3, 3, 3], "head": [channels, classes], "bias": [classes]}
    shapes |= {name: [channels] for name in ("scale", "shift", "mean", "variance")}
    for name, shape in shapes.items():
        values = random.uniform(0.1, 1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)


def start(folder: Path, source: str, target: str, flags: list[str]) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "GRAPHMILL_HOME": str(folder / "home"), "PREFECT_API_URL": ""}
    command = [sys.executable, "-m", "graphmill", "optimize", source, target, *flags]
    with (folder / "output").open("wb") as output, (folder / "errors").open("wb") as errors:
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=errors)


def finish(folder: Path, run: subprocess.Popen[bytes]) -> None:
    if run.wait():
        sys.exit(f"graphmill failed:\n{(folder / 'errors').read_text()[-2000:]}")


def watch(folder: Path, run: subprocess.Popen[bytes]) -> list[Sample]:
    samples, began = [], time.perf_counter()
    while run.poll() is None:
        with suppress(psutil.Error, OSError):  # Processes come and go, and `out` comes late.
            published = sum(path.suffix == ".onnx" for path in (folder / "out").iterdir())
            resident, cpu = defaultdict[str, int](int), defaultdict[str, float](float)
            parent = psutil.Process(run.pid)
            for process in (parent, *parent.children(recursive=True)):
                role = role_of(process, parent)
                resident[role] = max(resident[role], process.memory_info().rss)
                cpu[role] += sum(process.cpu_times()[:2])
            samples.append(Sample(time.perf_counter() - began, published, resident, cpu))
        with suppress(subprocess.TimeoutExpired):
            run.wait(_SAMPLE_SECONDS)
    return samples


def role_of(process: psutil.Process, parent: psutil.Process) -> str:
    if process == parent:
        return "parent"
    if process.ppid() != parent.pid:
        return "worker"
    return "server" if Path(process.cwd()).name == "history" else "zoo flow"


def recorded_tasks(folder: Path) -> int:
    """Those of the models' flow runs that have come to their end."""
    query = """
        SELECT count(*) FROM task_run JOIN flow_run ON flow_run.id = task_run.flow_run_id
        WHERE flow_run.parent_task_run_id IS NOT NULL AND task_run.state_type = 'COMPLETED'"""
    with closing(sqlite3.connect(folder / "home" / "history" / "prefect.db")) as database:
        return int(database.execute(query).fetchone()[0])


def disk_bytes(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def rerun_seconds(folder: Path, flags: list[str]) -> float:
    began = time.perf_counter()
    finish(folder, start(folder, "zoo", "out", flags))
    return time.perf_counter() - began


def measure(folder: Path, count: int, flags: list[str]) -> dict[str, str]:
    (folder / "zoo").mkdir()
    for seed in range(count):
        save_model(folder / "zoo" / f"{seed:06}.onnx", seed)
    # Only the very first run on a machine creates Prefect's database.
    save_model(folder / "first.onnx", count)
    finish(folder, start(folder, "first.onnx", "first/out.onnx", flags))
    recorded = -recorded_tasks(folder)
    disk = {name: -disk_bytes(folder / "home" / name) for name in ("cache", "history")}

    began, cpu = time.perf_counter(), children_cpu()
    samples = watch(folder, run := start(folder, "zoo", "out", [*flags, "--json"]))
    finish(folder, run)
    seconds, cpu = time.perf_counter() - began, children_cpu() - cpu
    models = json.loads((folder / "output").read_bytes())["models"]
    made = sum(model["tasks_run"] + model["tasks_cached"] for model in models)
    recorded += recorded_tasks(folder)
    rerun = min(rerun_seconds(folder, flags) for _ in range(_RERUNS))

    figures = {
        "Task runs recorded, of those made": f"{recorded:,} of {made:,}",
        "Seconds in all": f"{seconds:.1f}",
        "Seconds for each model": f"{seconds / count:.3f}",
        "CPU seconds for each model": f"{cpu / count:.3f}",
        **steady_figures([s for s in samples if _EARLY * count <= s.published < count]),
        "Peak MB of the parent, with the reports": megabytes(samples, "parent"),
        "Peak MB of the zoo flow, with the reports": megabytes(samples, "zoo flow"),
    }
    for name, earlier in disk.items():
        grown = earlier + disk_bytes(folder / "home" / name)
        figures[f"kB of {name} for each model"] = f"{grown / count / 1e3:.0f}"
    figures["Seconds of a rerun"] = f"{rerun:.2f}"
    figures["A rerun is faster by"] = f"{seconds / rerun:.0f} times"
    return figures


def steady_figures(samples: list[Sample]) -> dict[str, str]:
    """Start-up would flatter the larger zoo, so these leave it out."""
    if not samples or not (models := samples[-1].published - samples[0].published):
        return {}
    early, late = samples[0], samples[-1]
    seconds = (late.seconds - early.seconds) / models
    figures = {"Seconds for each model, after start-up": f"{seconds:.3f}"}
    for role in _ROLES:
        cpu = (late.cpu[role] - early.cpu[role]) / models
        figures[f"CPU seconds for each, after start-up: {role}"] = f"{cpu:.3f}"
    for role in _ROLES:
        change = f"{megabytes([early], role)} to {megabytes([late], role)}"
        figures[f"MB early and late: {role}"] = change
    return figures


def megabytes(samples: list[Sample], role: str) -> str:
    return f"{max(sample.resident[role] for sample in samples) / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[100, 1000], metavar="MODELS")
    parser.add_argument("--jobs", type=int, help="passed on to graphmill")
    parser.add_argument("--scratch", type=Path, metavar="DIR", help="where the zoos are built")
    arguments = parser.parse_args()
    if min(arguments.counts) < 1:
        parser.error("a zoo needs at least one model")
    flags = ["--jobs", str(arguments.jobs)] if arguments.jobs else []
    columns = []
    for count in arguments.counts:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            columns.append(measure(Path(folder).absolute(), count, flags))
        print(f"{count} models: {columns[-1]['Seconds in all']} s", file=sys.stderr)
    print("| Models |", " | ".join(f"{count:,}" for count in arguments.counts), "|")
    print("|---|" + "--:|" * len(columns))
    for row in max(columns, key=len):
        print(f"| {row} |", " | ".join(column.get(row, "") for column in columns), "|")


if __name__ == "__main__":
    main()
