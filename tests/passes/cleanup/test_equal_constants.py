import numpy as np
import onnxruntime
import pytest
from single_pass import run_pass

from graphmill.formats.onnx import to_proto
from graphmill.ir import Tensor
from graphmill.passes import MergeEqualConstants
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model


def test_initializers_and_constant_nodes_merge_out_of_bodies():
    model = assert_rewrites(
        MergeEqualConstants,
        before="""g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <
                then_branch = t () => (float[2] p) <float[2] k = {1, 2}> { p = Add(x, k) },
                else_branch = e () => (float[2] q) {
                    k = Constant<value_floats = [1.0, 2.0]>()
                    q = Mul(x, k)
                }>
        }""",
        after="""g (float[2] x, bool c) => (float[2] y) <float[2] k = {1, 2}> {
            y = If(c) <
                then_branch = t () => (float[2] p) { p = Add(x, k) },
                else_branch = e () => (float[2] q) { q = Mul(x, k) }>
        }""",
    )
    assert [len(graph.initializers) for graph in model.graphs()] == [1, 0, 0]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("float a = {0.0}", "float b = {-0.0}"),
        ("float[2,1] a = {1, 2}", "float[1,2] b = {1, 2}"),
        ("float a = {0}", "int32 b = {0}"),
    ],
)
def test_lookalikes_stay(a, b):
    assert_unchanged(
        MergeEqualConstants,
        f"""g (float[2,2] x) => (float[2,2] y) <{a}, {b}> {{
            c = Cast<to = 1>(b)  y = Sum(x, a, c)
        }}""",
    )


def test_defaults_and_outputs_stay():
    assert_unchanged(
        MergeEqualConstants,
        """g (float x, float knob = {1}) => (float y, float b) <float a = {1}, float b = {1}> {
            y = Sum(x, knob, a, b)
        }""",
    )


def test_the_callback_spares_a_users_constants():
    model = parse_model(
        "g (float x) => (float y) <float a = {1}, float b = {1}> { t = Add(x, a)  y = Mul(t, b) }"
    )
    assert not run_pass(MergeEqualConstants, model, spare=lambda node: node.op == "Mul").changed


def test_only_weights_that_begin_alike_are_hashed():
    model = parse_model(
        """g (float[999] x) => (float[999] y)
            <float[999] a, float[999] b, float[999] c, float[999] d> { y = Sum(x, a, b, c, d) }"""
    )
    a, b, c, d = model.initializers
    b.tensor = Tensor.of(a.array())
    c.tensor = Tensor.of(np.append(a.array()[:-1], np.float32(7)))
    d.tensor = Tensor.of(d.array())
    assert run_pass(MergeEqualConstants, model).fired == {"merge-equal-constants": 1}
    assert model.nodes()[0].inputs[1:] == (a, a, c, d)
    assert "digest" not in vars(d.tensor.payload)


def test_int8_zero_points_stay_apart_for_the_runtime():
    model = parse_model(
        """g (uint8[2,8] x) => (int32[2,8] y, int32[2,8] z)
            <int8[8,8] v, int8[8,8] w, uint8 a = {3}, uint8 b = {3}, int8 p = {0}, int8 q = {0}> {
                y = MatMulInteger(x, v, a, p)
                z = MatMulInteger(x, w, b, q)
            }"""
    )
    run_pass(MergeEqualConstants, model)
    assert [value.name for value in model.initializers if not value.shape] == ["a", "p", "q"]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    onnxruntime.InferenceSession(to_proto(model).SerializeToString(), options)


def test_quantized_weights_stay_in_their_bodies():
    branch = """() => (float[2,32] r) <int4[32,32] w, float[1,32] s> {
        d = DequantizeLinear<axis = 0, block_size = 32>(w, s)
        r = MatMul(x, d)
    }"""
    assert_unchanged(
        MergeEqualConstants,
        f"""g (float[2,32] x, bool c) => (float[2,32] y) {{
            y = If(c) <then_branch = t {branch}, else_branch = e {branch}>
        }}""",
        opset=21,
    )
