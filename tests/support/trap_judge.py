"""Judges an optimized trap. It uses none of graphmill's verification, which it also checks."""

from __future__ import annotations

import itertools

import numpy as np
import onnx
from trap_files import Trap

from fuzzing.judge import (
    Fault,
    blame,
    check_interface,
    difference,
    fits,
    layout_difference,
    run,
    session,
)

RTOL = 1e-4


def judge(trap: Trap, result: onnx.ModelProto, rtol: float = RTOL) -> None:
    """Raise the first Fault of `result`."""
    with blame("invalid: fails the checker"):
        onnx.checker.check_model(result, full_check=True)
    check_results(trap, result, rtol)
    check_interface(trap.model, result)
    size, limit = result.ByteSize(), trap.expect.max_bytes
    if limit is not None and size > limit:
        raise Fault(f"bloated: {size} bytes, the limit is {limit}")


def check_results(trap: Trap, result: onnx.ModelProto, rtol: float) -> None:
    expect = trap.expect
    reference = session(trap.model)
    with blame("invalid: does not load"):
        candidate = session(result)
    accepted = {info.name for info in result.graph.input}
    declared = {info.name: info.type.tensor_type for info in result.graph.output}
    for number, feed in enumerate(trap.samples):
        if lost := feed.keys() - accepted:
            raise Fault(f"changed: inputs {sorted(lost)} are gone")
        wanted = run(reference, feed)
        with blame(f"invalid: does not run sample {number}"):
            first, second = run(candidate, feed), run(candidate, feed)
        if lost := wanted.keys() - first.keys():
            raise Fault(f"changed: outputs {sorted(lost)} are gone")
        for name, want in wanted.items():
            if name not in expect.random:
                found = difference(want, first[name], rtol, name in expect.exact)
            elif np.array_equal(first[name], second[name]):
                found = "is the same on every run"
            else:
                found = layout_difference(want, first[name])
            if found:
                raise Fault(f"wrong: sample {number}: {name} {found}")
            if not fits(declared[name], want):
                raise Fault(f"changed: the declared shape of {name} is not {list(want.shape)}")
        for left, right in itertools.combinations(expect.random, 2):
            if np.array_equal(first[left], first[right]):
                raise Fault(f"wrong: sample {number}: {left} and {right} are equal")
