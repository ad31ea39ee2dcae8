"""Inference is never wrong on ONNX's own test cases, as far as onnxruntime runs them."""

from copy import copy
from dataclasses import replace

import pytest
from operator_cases import operator_cases
from soundness import DoesNotRun, Soundness

from graphmill.formats.onnx import from_proto
from graphmill.ir.inference import find_conflicts, infer_shapes

pytestmark = pytest.mark.slow

_RUNTIME_IR_VERSION = 10


def as_given(case):
    return case


def with_dynamic_sizes(case):
    proto = copy(case.model)
    for port in proto.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim.dim_param = "n"
    return replace(case, model=proto)


def with_initializers(case):
    return case.with_constants()


def with_dynamic_first_input(case):
    return with_dynamic_sizes(case.with_constants(first=1))


@pytest.mark.parametrize(
    "vary", [as_given, with_dynamic_sizes, with_initializers, with_dynamic_first_input]
)
def test_types_hold_in_the_runtime(vary):
    faults, compared = [], 0
    for case in map(vary, operator_cases()):
        proto = copy(case.model)
        proto.ir_version = _RUNTIME_IR_VERSION
        model = from_proto(proto)
        infer_shapes(model)
        found = [fault for node in model.walk() for fault in find_conflicts(node)]
        try:
            found += Soundness(model, proto).faults(case.feeds)
            compared += 1
        except DoesNotRun:
            pass
        faults += [f"{case.name}: {fault}" for fault in found[:1]]
    assert faults == []
    assert compared > len(operator_cases()) / 2
