"""graphmill's passes without verification and the safety net, here and in a second process."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from fuzzing.snapshots import snapshot
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import Graph
from graphmill.ir.store import Store
from graphmill.passes import PassContext
from graphmill.pipeline.recipe import make_recipe
from graphmill.planning.options import Options


def optimize(model: Graph, options: dict[str, Any]) -> Counter[str]:
    """Run the steps of the real pipeline, and count the firings of each rule."""
    fired: Counter[str] = Counter()
    for step in make_recipe(Options(**options)).steps:
        fired.update(step.run(model, PassContext()).fired)
    return fired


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
        with tempfile.TemporaryDirectory() as folder:
            store = Store(folder)
            model = store.get_graph(store.put_graph(from_proto(source)))
            optimize(model, options)
            if snapshot(store.get_graph(store.put_graph(model))) != snapshot(model):
                return "the Arrow tables lose a part of the result"
            return to_proto(model).SerializeToString()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
