"""Inference is never wrong on ONNX's own test cases, as far as onnxruntime runs them."""

import warnings

import numpy as np
import onnx
import pytest
from soundness import DoesNotRun, Soundness

from graphmill.formats.onnx import from_proto
from graphmill.ir.inference import find_conflicts, infer_shapes

pytestmark = pytest.mark.slow

_RUNTIME_IR_VERSION = 10


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def as_given(proto, feeds):
    pass


def with_dynamic_sizes(proto, feeds):
    for port in proto.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim.dim_param = "n"


def with_initializers(proto, feeds, wanted=lambda position: True):
    for position, port in reversed(list(enumerate(proto.graph.input))):
        if port.type.HasField("tensor_type") and wanted(position):
            array = np.asarray(feeds.pop(port.name))
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            del proto.graph.input[position]


def with_dynamic_first_input(proto, feeds):
    with_initializers(proto, feeds, wanted=bool)
    with_dynamic_sizes(proto, feeds)


def _array(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


@pytest.mark.parametrize(
    "vary", [as_given, with_dynamic_sizes, with_initializers, with_dynamic_first_input]
)
def test_types_hold_in_the_runtime(cases, vary):
    faults, compared = [], 0
    for case in cases:
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        proto.ir_version = _RUNTIME_IR_VERSION
        inputs = zip(proto.graph.input, case.data_sets[0][0], strict=True)
        feeds = {port.name: _array(data) for port, data in inputs}
        vary(proto, feeds)
        model = from_proto(proto)
        infer_shapes(model)
        found = [fault for node in model.walk() for fault in find_conflicts(node)]
        try:
            found += Soundness(model, proto).faults(feeds)
            compared += 1
        except DoesNotRun:
            pass
        faults += [f"{case.name}: {fault}" for fault in found[:1]]
    assert faults == []
    assert compared > len(cases) / 2
