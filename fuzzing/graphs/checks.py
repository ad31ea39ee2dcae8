"""All that has to hold for an optimized graph."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from fuzzing.graphs.cases import Case
from fuzzing.graphs.optimizing import optimize, optimize_elsewhere
from fuzzing.graphs.requests import check_requests, ends_with_one_pass, may_refuse
from fuzzing.graphs.rounding import Leeway
from fuzzing.judge import Fault, blame, check_interface, fits, run, session
from fuzzing.soundness import DoesNotRun, Soundness
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import Graph
from graphmill.passes import PassRefused


@dataclass
class Outcome:
    skipped: str = ""
    """Why the source is not valid or does not run. Such a graph does not count."""
    refused: bool = False
    """The model cannot be expressed as the options demand."""
    fault: str = ""
    """It starts with its kind."""
    fired: Counter[str] = field(default_factory=Counter)
    result: onnx.ModelProto | None = None

    @property
    def kind(self) -> str:
        return self.fault.partition(":")[0]


def check(case: Case, on_start: Callable[[], object] = lambda: None) -> Outcome:
    """`on_start` is called once the source has run, so that a crash from then on is a finding."""
    if not case.model.graph.output:
        return Outcome(skipped="no node was written")
    try:
        onnx.checker.check_model(case.model, full_check=True)
        source = session(case.model)
        wanted = [run(source, feed) for feed in case.samples]
    except Exception as error:
        return Outcome(skipped=" ".join(str(error).split())[:200])
    for outputs, port in itertools.product(wanted, case.model.graph.output):
        if not fits(port.type.tensor_type, outputs[port.name]):
            return Outcome(
                skipped="ONNX's inference declares a shape that the runtime does not give"
            )
    on_start()
    outcome = Outcome()
    try:
        _check(case, wanted, outcome)
    except Fault as fault:
        if isinstance(fault.__cause__, PassRefused) and may_refuse(case.options):
            outcome.refused = outcome.result is None
        outcome.fault = "" if outcome.refused else str(fault)
    return outcome


def suspects(case: Case, outcome: Outcome) -> list[str]:
    """The rules without any one of which the fault is gone."""

    def without(rule: str) -> Case:
        enable = [name for name in case.options.get("enable", []) if name != rule]
        return replace(case, options=case.options | {"enable": enable, "disable": [rule]})

    return [rule for rule in sorted(outcome.fired) if check(without(rule)).kind != outcome.kind]


def _check(case: Case, wanted: list[dict[str, Any]], outcome: Outcome) -> None:
    with blame("raises"):
        model = from_proto(case.model)
    _check_shapes(case, model, case.model)
    with blame("raises"):
        outcome.fired = optimize(model, case.options)
        outcome.result = result = to_proto(model)
    with blame("invalid: fails the checker"):
        onnx.checker.check_model(result, full_check=True)
    check_interface(case.model, result)
    check_requests(case.options, result)
    _check_results(case, wanted, result)
    _check_shapes(case, model, result)

    with blame("unsettled: a second run raises"):
        fired = optimize(again := from_proto(result), case.options)
    if (second := to_proto(again)) != result:
        if not ends_with_one_pass(case.options):
            raise Fault(f"unsettled: a second run changes the result, and fires {sorted(fired)}")
        _check_results(case, wanted, second)
    if (other := optimize_elsewhere(case.model, case.options)) != result.SerializeToString():
        raise Fault(f"unsteady: {other if isinstance(other, str) else 'other bytes elsewhere'}")


def _check_results(case: Case, wanted: list[dict[str, Any]], result: onnx.ModelProto) -> None:
    with blame("invalid: does not load"):
        candidate = session(result)
    leeway = Leeway(case)
    for number, feed in enumerate(case.samples):
        with blame(f"invalid: does not run sample {number}"):
            got = run(candidate, feed)
        for output in result.graph.output:
            name = output.name
            if found := leeway.difference(number, name, wanted[number][name], got[name]):
                raise Fault(f"wrong: sample {number}: {name} {found}")
            if not fits(output.type.tensor_type, got[name]):
                raise Fault(f"changed: the declared shape of {name} is not {got[name].shape}")


def _check_shapes(case: Case, model: Graph, proto: onnx.ModelProto) -> None:
    # The runtime cannot hand out every inner value, such as one of bfloat16.
    with suppress(DoesNotRun):
        soundness = Soundness(model, onnx.ModelProto.FromString(proto.SerializeToString()))
        for feed in case.samples:
            if faults := soundness.faults(feed):
                raise Fault(f"shape: {faults[0]}")
