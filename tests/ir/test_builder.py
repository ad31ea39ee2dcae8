"""The builder makes nodes in the form that the model's opset wants."""

import numpy as np
import onnx
import onnxruntime
import pytest
from round_trips import graph_of

from graphmill.formats.onnx import to_proto
from graphmill.ir import DType, Port
from graphmill.ir.builder import Builder, NotExpressible

X = np.array([[-1, 2, 4], [8, 0, 1]], np.float32)


def start(opset=18, dtype="float"):
    model = graph_of(f"g ({dtype}[2,3] x) => ({dtype}[2,3] y) {{ y = Relu(x) }}", opset=opset)
    return model, Builder(model), model.inputs[0]


def run(builder, result):
    builder.commit([result], before=None, hint="new")
    builder.graph.set_outputs([Port(result)])
    proto = to_proto(builder.graph)
    onnx.checker.check_model(proto, full_check=True)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})[0]


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
@pytest.mark.parametrize(
    ("op", "parameters", "expected"),
    [
        ("Unsqueeze", {"axes": [0]}, X[None]),
        ("ReduceSum", {"axes": [1], "keepdims": 0}, X.sum(1)),
        ("Clip", {"max": 3.0, "min": None}, X.clip(None, 3)),
        ("Slice", {"starts": [1], "ends": [3], "axes": [1]}, X[:, 1:]),
        ("Pad", {"pads": [0, 1, 0, 0], "value": 7.0}, np.insert(X, 0, 7, axis=1)),
    ],
)
def test_a_parameter_is_an_attribute_or_an_input(opset, op, parameters, expected):
    _, builder, x = start(opset)
    result = builder.node(op, x, **parameters).output
    assert result.shape == expected.shape
    np.testing.assert_array_equal(run(builder, result), expected)


def test_arithmetic_stages_nodes():
    _, builder, x = start()
    with builder.activate():
        result = 1 - (x * 2 + x) / 4
    np.testing.assert_array_equal(run(builder, result), 1 - X * 3 / 4)


def test_a_number_takes_the_type_of_its_partner():
    _, builder, x = start(dtype="float16")
    assert builder.node("Mul", 0.5, x).inputs[0].dtype is DType.FLOAT16
    assert builder.node("Where", builder.op.Less(x, 0), 0, x).inputs[1].dtype is DType.FLOAT16
    assert builder.node("Reshape", x, [-1]).inputs[1].dtype is DType.INT64


def test_only_what_is_needed_joins_the_graph_and_only_on_commit():
    model, builder, x = start()
    builder.op.Add(x, 1)
    result = builder.op.Neg(builder.op.Mul(x, 2))
    assert len(x.uses) == len(model.nodes()) == 1 and not model.initializers
    builder.commit([result], before=model.nodes()[0], hint="h")
    assert [node.name for node in model.nodes()] == ["h_Mul", "h_Neg", ""]
    assert [value.fill() for value in model.initializers] == [2]


@pytest.mark.parametrize(
    ("opset", "build", "reason"),
    [
        (18, lambda op, x: op.Gelu(x), "needs opset 20"),
        (13, lambda op, x: op.Reshape(x, [-1], allowzero=1), "needs opset 14"),
        (18, lambda op, x: op.Upsample(x, scales=[1.0, 2.0]), "this opset has no Upsample"),
        (11, lambda op, x: op.Unsqueeze(x, axes=x), "axes must be constant at this opset"),
    ],
)
def test_what_the_opset_lacks_is_refused_with_a_reason(opset, build, reason):
    _, builder, x = start(opset)
    with pytest.raises(NotExpressible, match=reason):
        build(builder.op, x)


def test_the_axes_of_an_old_squeeze_are_sorted():
    _, m, x = start(opset=9)
    wide = m.op.Unsqueeze(x, axes=[0, 3])
    result = m.op.Add(m.op.Squeeze(wide, axes=[3, 0]), x)
    np.testing.assert_array_equal(run(m, result), 2 * X)


def test_an_attribute_past_float32_is_refused():
    _, m, x = start()
    with pytest.raises(NotExpressible, match="alpha is too large for float32"):
        m.op.LeakyRelu(x, alpha=1e39)
