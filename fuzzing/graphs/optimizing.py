"""graphmill's passes without verification and the safety net, here and in a second process."""

from __future__ import annotations

import gc
import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from fuzzing.snapshots import snapshot
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import Graph
from graphmill.ir.tables import from_tables, to_tables
from graphmill.ir.tables.columns import to_json
from graphmill.passes import PassContext, Step
from graphmill.pipeline.recipe import make_recipe
from graphmill.planning.options import Options


def optimize(model: Graph, options: dict[str, Any]) -> Counter[str]:
    """Run the steps of the real pipeline, and count the firings of each rule and pass."""
    fired: Counter[str] = Counter()
    for step in _steps(json.dumps(options, sort_keys=True)):
        record = step.run(model, PassContext())
        fired.update(record.fired or {step.name: 1} if record.changed else {})
    return fired


@cache
def _steps(options: str) -> list[Step]:
    return make_recipe(Options(**json.loads(options))).steps


def optimize_elsewhere(model: onnx.ModelProto, options: dict[str, Any]) -> bytes | str:
    """The result in a process that hashes strings in another way, or why there is none.

    There the graph goes through the Arrow tables, as it does between cached tasks.
    """
    twin = _twin()
    assert twin.stdin and twin.stdout
    try:
        pickle.dump((model, options), twin.stdin)
        twin.stdin.flush()
        answer: bytes | str = pickle.load(twin.stdout)
    except (EOFError, BrokenPipeError):
        _twin.cache_clear()
        return f"the second process ended with status {twin.wait()}"
    return answer


@cache
def _twin() -> subprocess.Popen[bytes]:
    """It ends when this process does, which closes its input."""
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": seed},
    )


def _answer(source: onnx.ModelProto, options: dict[str, Any]) -> bytes | str:
    try:
        model = _through_tables(from_proto(source))
        optimize(model, options)
        if snapshot(_through_tables(model)) != snapshot(model):
            return "the Arrow tables lose a part of the result"
        return to_proto(model).SerializeToString()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _through_tables(model: Graph) -> Graph:
    tables = to_tables(model)
    files = {table: tables.file(table) for table in tables.columns}
    weights = {payload.digest: payload for payload in tables.weights}
    return from_tables(json.loads(to_json(tables.header)), files, weights)


def collect_rarely() -> None:
    """For a process that only checks graphs: Python's default takes a tenth of its time."""
    gc.set_threshold(50_000)


if __name__ == "__main__":
    collect_rarely()
    while sys.stdin.buffer.peek(1):
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
