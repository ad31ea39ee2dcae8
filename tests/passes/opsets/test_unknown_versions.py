"""Operator versions outside the known opsets. onnxruntime runs few, so no fault would show."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from plain_runs import run_plainly

from graphmill import ModelError, optimize_model
from graphmill.ir.schemas import NEWEST_OPSET
from graphmill.testing.text import parse_proto


def model(opset, nodes, x="float[2,2]", y="float[2,2]", constants="float[2] c, float[2,2] w"):
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    return parse_proto(f"{header} g ({x} x) => ({y} y) <{constants}> {{ {nodes} }}")


def nodes_of(proto):
    return [(node.op_type, list(node.attribute)) for node in proto.graph.node]


@pytest.mark.parametrize(
    "source",
    [
        model(6, "a = Add<broadcast = 1, axis = 0>(x, c) y = Shape(a)", "float[2,1]", "int64[2]"),
        model(6, "a = Transpose(x) b = Mul<broadcast = 1, axis = 0>(a, c) y = Transpose(b)"),
        model(6, "y = Dropout<is_test = 0>(x)"),
        model(4, "a = Reshape<shape = [4]>(x) y = Reshape<shape = [1, 4]>(a)", y="float[1,4]"),
        model(1, "y = Pad<paddings = [1, 1, 1, 1]>(x)", y="float[4,4]"),
        model(1, "y = Concat(x, x)", y="float[2,4]"),
        model(29, "a = Gemm(x, w) y = Shape(a)", "float[5,3,2]", "int64[3]"),
        model(29, "a = Gemm(x, w) y = Transpose(a)", "float[2]", "float[2]"),
        model(NEWEST_OPSET + 1, "a = Relu<ceiling = 3.0>(x) y = Relu(a)"),
    ],
    ids=lambda source: f"{source.graph.node[0].op_type}-{source.opset_import[0].version}",
)
def test_they_pass_through(source):
    result, report = optimize_model(source, verify=False)
    assert nodes_of(result) == nodes_of(source)
    assert result.graph.output == source.graph.output
    assert report.disabled_rules == []


def test_the_other_nodes_of_such_a_model_are_optimized():
    _, report = optimize_model(model(6, "a = Add(x, x) b = Relu(a) y = Relu(b)"), verify=False)
    assert report.operators_after == {"Add-6": 1, "Relu": 1}


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("y = Gemm<transA = 1>(x, w)", "float[3,2,2]"),
        ("y = MeanVarianceNormalization<axes = [2], epsilon = 0.5>(x)", "float[3,2,2]"),
    ],
)
def test_a_newer_version_is_lowered_by_its_own_definition(nodes, x):
    source = model(29, nodes, x, x)
    result, _ = optimize_model(source, opset=21, verify=False)
    feeds = {"x": np.arange(12, dtype=np.float32).reshape(3, 2, 2) ** 2}
    onnx.checker.check_model(result, full_check=True)
    expected = ReferenceEvaluator(source).run(None, feeds)
    np.testing.assert_allclose(run_plainly(result, feeds), expected, rtol=1e-5)


def test_an_opset_that_onnx_does_not_define_is_not_converted():
    with pytest.raises(ModelError, match=f"its change in opset {NEWEST_OPSET + 1} is not known"):
        optimize_model(model(NEWEST_OPSET + 1, "y = Softsign(x)"), opset=21, verify=False)


def test_an_avoided_operator_is_found_in_any_version():
    with pytest.raises(ModelError, match="cannot avoid Add"):
        optimize_model(model(6, "y = Add(x, x)"), avoid_ops=["Add"], verify=False)
