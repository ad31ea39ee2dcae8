import numpy as np
import onnx
import onnxruntime
import pytest

import graphmill
from graphmill.testing import parse_proto

MODEL = parse_proto(
    """g (float[1,2,3,3] x) => (float[1,2,3,3] y)
        <float[2,2,1,1] w, float k = {3}, float twin = {3}, float unread = {5}> {
        copy = Identity(x)
        conv = Conv(copy, w)
        scaled = Mul(conv, k)
        folded = Add(k, twin)
        first = Sin(scaled)
        second = Sin(scaled)
        dead = Cos(second)
        both = Mul(first, second)
        last = Add(both, folded)
        y = Identity(last)
    }"""
)
NAMES = ["copy", "conv", "w", "k", "twin", "unread", "folded", "first", "second", "dead", "last"]


def values(model, names):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(names, {"x": np.linspace(-1, 1, 18, dtype=np.float32).reshape(1, 2, 3, 3)})


@pytest.mark.parametrize("names", [*([name] for name in NAMES), NAMES])
def test_a_kept_tensor_has_its_name_and_value(names):
    model, result = graphmill.optimize_model(MODEL, keep=names, strict=True)
    assert (result.warnings, model.opset_import) == ([], MODEL.opset_import)
    assert {"keep-tensors", "release-tensors"} <= {step.name for step in result.passes}
    for old, new in zip(values(MODEL, names), values(model, names), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-5)


def test_a_glob_keeps_what_it_matches_and_the_rest_is_optimized():
    _, result = graphmill.optimize_model(MODEL, keep=["con?", "x", "y", "secnod"])
    assert result.operators_after == {"Conv": 1, "Mul": 2, "Sin": 1, "Add": 1}
    assert result.warnings == ['the model has no tensor "secnod" to keep; did you mean "second"?']


@pytest.mark.parametrize("condition", ["Not(c)", "Constant<value = bool {1}>()"])
def test_a_tensor_of_a_body_is_kept(condition):
    source = parse_proto(
        f"""g (bool c, float[2] x) => (float[2] y) {{
            d = {condition}
            y = If<then_branch = t () => (float[2] p) {{ inner = Identity(x) p = Neg(inner) }},
                   else_branch = e () => (float[2] q) {{ q = Sin(x) }}>(d)
        }}"""
    )
    model, result = graphmill.optimize_model(source, keep="inner", strict=True)
    assert "inner = Identity (x)" in onnx.printer.to_text(model)
    assert not result.warnings


def test_a_state_that_only_a_kept_tensor_needs_stays_in_its_loop():
    source = parse_proto(
        """g (float[2] x) => (float[2] y) <int64 n = {3}, bool go = {1}> {
            y, unused = Loop<body = b (int64 i, bool c, float[2] a, float[2] s)
                => (bool d, float[2] p, float[2] q) { d = Identity(c) p = Sin(a) q = Cos(s) }
            >(n, go, x, x)
        }"""
    )
    model, result = graphmill.optimize_model(source, keep="q", strict=True)
    assert "q = Cos (s)" in onnx.printer.to_text(model)
    assert not result.warnings


def test_a_kept_tensor_that_is_taken_apart_stops_no_rule():
    """Rules that look at all users of a value meet its holder, which has no output."""
    model = parse_proto(
        """g (float[2,N,2] x) => (float[?,?,?,?] y, float[?,?,?,?] z)
        <int64[5] heads = {0, 0, 2, 1, 1}, int64 first = {0}, int64 last = {1}> {
        r = Reshape(x, heads)
        packed = Transpose<perm = [2, 0, 3, 1, 4]>(r)
        y = Gather(packed, first)
        z = Gather(packed, last) }"""
    )
    for outputs in (2, 1):
        del model.graph.output[outputs:]
        _, report = graphmill.optimize_model(model, keep="packed")
        assert (report.status, report.disabled_rules) == ("verified", [])


def test_keeping_an_output_adds_nothing():
    model = parse_proto("g (float[2] x) => (float[2] y) { y = Transpose(x) }")
    result, _ = graphmill.optimize_model(model, keep="y")
    assert [node.op_type for node in result.graph.node] == ["Identity"]
