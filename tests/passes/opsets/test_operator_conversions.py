"""ONNX's operator cases, converted down and up: a refusal is allowed, a wrong result is not."""

import warnings
from collections import Counter, defaultdict

import numpy as np
import onnx
import pytest
from opset_conversions import converted, outputs_of

from graphmill.ir.schemas import RANDOM_OPS
from graphmill.passes import PassRefused

pytestmark = pytest.mark.slow

_ROUTES = ((21, 17, 13, 11, 9, 7), (23, 28))
_STRIDES = {
    "AffineGrid": 2,
    "Attention": 12,
    "CausalConvWithState": 4,
    "LayerNormalization": 4,
    "LinearAttention": 8,
    "NegativeLogLikelihoodLoss": 6,
    "RMSNormalization": 4,
    "SoftmaxCrossEntropyLoss": 8,
}
"""These become large graphs and have many cases, of which only every nth is taken."""


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases() if "_expanded" not in case.name]
    by_operator = defaultdict(list)
    for case in cases:
        by_operator[case.model.graph.node[0].op_type].append(case)
    return [case for op, group in by_operator.items() for case in group[:: _STRIDES.get(op, 1)]]


def _array(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def _prepare(case, constant_parameters):
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = zip(proto.graph.input, case.data_sets[0][0], strict=True)
    feeds = {port.name: _array(data) for port, data in inputs}
    for port in list(proto.graph.input)[1:] if constant_parameters else ():
        if port.type.HasField("tensor_type"):
            tensor = onnx.numpy_helper.from_array(np.asarray(feeds.pop(port.name)), port.name)
            proto.graph.initializer.append(tensor)
            proto.graph.input.remove(port)
            proto.ir_version = max(proto.ir_version, 4)
    return proto, feeds


def _assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _assert_same(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, strict=True)
    else:
        np.testing.assert_equal(actual, expected, strict=True)


def _follow(proto, route, feeds, expected, counts):
    """Each conversion starts from the result of the last that worked. The lowest goes up again."""
    lowest = None
    for opset in route:
        try:
            lowest = converted(lowest or proto, opset)
        except PassRefused:
            counts["refused"] += 1
            break
        _check(lowest, opset, feeds, expected, counts)
    if lowest is not None and route[0] > route[-1]:
        _check(converted(lowest, 21), "21 again", feeds, expected, counts)


def _check(proto, where, feeds, expected, counts):
    try:
        onnx.checker.check_model(proto, full_check=True)
        _assert_same(outputs_of(proto, feeds), expected)
    except Exception as error:
        raise AssertionError(f"at {where}: {error}") from None
    counts["equal"] += 1


@pytest.mark.parametrize("constant_parameters", [False, True])
def test_results_are_kept(cases, constant_parameters):
    faults, counts = [], Counter()
    for case in cases:
        proto, feeds = _prepare(case, constant_parameters)
        is_random = any(node.op_type in RANDOM_OPS for node in proto.graph.node)
        if is_random or "training_dropout" in case.name:
            continue
        try:
            onnx.checker.check_model(proto, full_check=True)
            expected = outputs_of(proto, feeds)
        except Exception:  # The runtime lacks this operator, type or opset.
            continue
        for route in _ROUTES:
            try:
                _follow(proto, route, feeds, expected, counts)
            except Exception as error:
                faults.append(f"{case.name}: {' '.join(repr(error).split())[:260]}")
    assert not faults, "\n".join(faults)
    assert counts["equal"] > 3 * counts["refused"] > 0
