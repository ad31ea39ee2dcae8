"""Running a file in LiteRT, in a child process, since it may crash or loop for ever.

This file is that process's script too, so it imports nothing of graphmill.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Calls: TypeAlias = list[list[NDArray[Any]]]
"""The inputs or the outputs of each call of one stream, by position."""
Entry: TypeAlias = tuple[str, list[str], list[str]]
"""A signature's key, and the aliases of its subgraph's inputs and outputs in their order."""
Program: TypeAlias = tuple[bytes, Entry | None]
"""A file, and what to run if not its first subgraph."""
Kernels: TypeAlias = Literal["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]

XNNPACK: Kernels = "AUTO"
PLAIN: Kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
TIME_LIMIT = 120
"""In seconds, for all streams together."""


def run_streams(
    program: Program, streams: Sequence[Calls], kernels: Kernels, time_limit: float = TIME_LIMIT
) -> list[Calls | str]:
    """For each stream its outputs, or why there are none. Each starts from the first state."""
    with tempfile.TemporaryDirectory(prefix="graphmill-") as folder:
        answer = Path(folder, "answer")  # LiteRT itself writes to both standard streams.
        try:
            child = subprocess.run(
                [sys.executable, "-P", __file__, answer],
                input=pickle.dumps((program, streams, kernels)),
                capture_output=True,
                timeout=time_limit,
            )
        except subprocess.TimeoutExpired:
            return [f"it takes more than {time_limit:g} s"] * len(streams)
        if child.returncode < 0:
            return [f"it crashes with signal {-child.returncode}"] * len(streams)
        if child.returncode:
            last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return [last or f"it exits with {child.returncode}"] * len(streams)
        return list(pickle.loads(answer.read_bytes()))


def _run_stream(program: Program, calls: Calls, kernels: Kernels) -> Calls | str:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    content, entry = program
    try:
        lite = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType[kernels],
            num_threads=1,
        )
        return _run_signature(lite, entry, calls) if entry else _run_first_subgraph(lite, calls)
    except (RuntimeError, ValueError) as error:
        return str(error) or type(error).__name__


def _run_first_subgraph(lite: Any, calls: Calls) -> Calls:
    inputs, outputs = lite.get_input_details(), lite.get_output_details()
    for detail, array in zip(inputs, calls[0], strict=True):
        if tuple(detail["shape"]) != array.shape:
            lite.resize_tensor_input(detail["index"], array.shape)
    lite.allocate_tensors()
    results = []
    for call in calls:
        for detail, array in zip(inputs, call, strict=True):
            lite.set_tensor(detail["index"], array)
        lite.invoke()
        results.append([lite.get_tensor(detail["index"]) for detail in outputs])
    return results


def _run_signature(lite: Any, entry: Entry, calls: Calls) -> Calls:
    key, inputs, outputs = entry
    runner = lite.get_signature_runner(key)
    results = (runner(**dict(zip(inputs, call, strict=True))) for call in calls)
    return [[result[alias] for alias in outputs] for result in results]


def _serve(answer: Path) -> None:
    program, streams, kernels = pickle.load(sys.stdin.buffer)
    answer.write_bytes(pickle.dumps([_run_stream(program, calls, kernels) for calls in streams]))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
