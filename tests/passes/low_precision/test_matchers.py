"""The rules on quantizers, each compared in onnxruntime with the graph that it changed."""

import numpy as np
import pytest
from fake_quantized import (
    apply,
    assert_computes,
    graph,
    node_of,
    ops,
    reasons,
    run,
    source,
    written,
)

from graphmill.ir import DType

SCALES = "float s = {0.03125}, uint8 z = {121}, float t = {0.11}, uint8 zero = {0}"
FLOATS = "(float[N,4,6] x) => (float[?,?,?] y)"
PAIR = "q = Q(a, s, z) y = DQ(q, s, z)"
FIRST = "p = Q(x, t, z) d = DQ(p, t, z)"


def text(constants, nodes, signature):
    return f"g {signature} <{SCALES}{constants and ', '}{constants}> {{ {nodes} }}"


def fires(rule, constants, nodes, expected, *, read=True, signature=FLOATS, tolerance=0):
    model = graph(text(constants, nodes, signature))
    if read:
        apply("read-quantization", model)
    record = apply(rule, model)
    assert record.changed, reasons(record)
    assert ops(model) == expected
    assert not apply(rule, model).changed
    assert_computes(model, source(text(constants, nodes, signature)), tolerance)
    return model


def declines(rule, reason, constants, nodes, *, read=True, signature=FLOATS):
    model = graph(text(constants, nodes, signature))
    if read:
        apply("read-quantization", model)
    record = apply(rule, model)
    assert not record.changed
    assert reason in reasons(record)


CHANNELS = "float[4,1] c = {1, 2, 4, 8}, float[4] v = {0.1, 0.2, 0.3, 0.4}"
BLOCKED = "q = Q<axis=0, block_size=2>(a, v) y = DQ<axis=0, block_size=2>(q, v)"


def test_mul_fq():
    for product in ("Mul(x, c)", "Mul(c, x)", "Div(x, c)"):
        fires("mul-fq", "float c = {4}", f"a = {product} {PAIR}", "FQ")
    fires("mul-fq", CHANNELS, "a = Mul(x, c) q = Q(a, v) y = DQ(q, v)", "FQ")
    declines("mul-fq", "the constant varies along another axis", CHANNELS, f"a = Mul(x, c) {PAIR}")
    declines("mul-fq", "the factor is not positive", "float c = {-4}", f"a = Mul(x, c) {PAIR}")
    reason = "no constant operand of the data's shape"
    declines("mul-fq", reason, "float c = {4}", f"a = Div(c, x) {PAIR}")
    declines("mul-fq", reason, "float[1,1,1,1] c = {4}", f"a = Mul(x, c) {PAIR}")
    nodes = f"{FIRST} a = Mul(d, c) {PAIR}"
    declines("mul-fq", "two quantizers would be in a row", "float c = {4}", nodes)
    constants, nodes = "float c = {4}, float[2] v = {1, 2}", f"a = Mul(x, c) {BLOCKED}"
    signature = "(float[4] x) => (float[4] y)"
    declines("mul-fq", "the limits are blocked", constants, nodes, signature=signature)


def test_mul_fq_leaves_a_dequantization_whole():
    nodes = f"f = Cast<to=1>(w) a = Mul(f, t) {PAIR}"
    declines("mul-fq", "the factor is the scale of a dequantization", "int8[1,2,3] w", nodes)


def test_add_fq():
    for total in ("Add(c, x)", "Sub(x, c)"):
        fires("add-fq", "float c = {0.25}", f"a = {total} {PAIR}", "FQ")
    for off in (0.01, 8):
        constants, nodes = f"float c = {{{off}}}", f"a = Add(x, c) {PAIR}"
        declines("add-fq", "the limits would leave the grid", constants, nodes)
    nodes = f"m = MatMul(x, w) a = Add(m, c) {PAIR}"
    declines("add-fq", "the constant is a bias", "float c = {0.25}, float[6,2] w", nodes)


def test_fq_mul():
    nodes = f"{FIRST} y = Mul(c, d)"
    fires("fq-mul", "float c = {4}", nodes, "FQ")
    fires("fq-mul", "float c = {4}", f"{FIRST} y = Div(d, c)", "Q DQ", read=False)
    fires("fq-mul", CHANNELS, "p = Q(x, v) d = DQ(p, v) y = Mul(d, c)", "Q DQ", read=False)
    for read in (True, False):
        declines("fq-mul", "the constant varies along another axis", CHANNELS, nodes, read=read)
    nodes = f"{FIRST} a = Mul(d, c) {PAIR}"
    declines("fq-mul", "two quantizers would be in a row", "float c = {4}", nodes)


@pytest.mark.parametrize("read", [True, False])
def test_clip_quantize(read):
    pair, expected = "q = Q(a, f, zero) y = DQ(q, f, zero)", "FQ" if read else "Q DQ"
    constants = "float f = {0.023529412}, float lo = {0}, float hi = {6}, float less = {5.9}"
    for clip in ("Relu(x)", "Clip(x, lo, hi)", 'Clip(x, "", hi)'):
        fires("clip-quantize", constants, f"a = {clip} {pair}", expected, read=read)
    for nodes in (f"a = Relu(x) {PAIR}", f"a = Clip(x, lo, less) {pair}"):
        reason = "the quantizer does not imply the bounds"
        declines("clip-quantize", reason, constants, nodes, read=read)
    nodes = f"{FIRST} a = Relu(d) {pair}"
    declines("clip-quantize", "two quantizers would be in a row", constants, nodes, read=read)


@pytest.mark.parametrize(
    ("weights", "view", "expected"),
    [
        ("int8[3,6] w", "Transpose(d)", "DQ MatMul"),
        ("int8[6,1,3] w, int64[2] k = {-1, 3}", "Reshape(d, k)", "DQ MatMul"),
        ("float[3,6] w", "Transpose(d)", "FQ MatMul"),
        ("float[1,6,3] w, int64[1] k = {0}", "Squeeze(d, k)", "FQ MatMul"),
    ],
)
def test_quantized_weight_view(weights, view, expected):
    axis = "<axis=0>" if "Transpose" in view else "<axis=2>"
    made = f"d = DQ{axis}(w, v)" if "int8[" in weights else f"q = Q{axis}(w, v) d = DQ{axis}(q, v)"
    constants = f"{weights}, float[3] v = {{0.01, 0.02, 0.03}}"
    nodes = f"{made} r = {view} y = MatMul(x, r)"
    fires("quantized-weight-view", constants, nodes, expected, tolerance=1e-5)


def test_blocked_weights_are_transposed():
    constants = "int8[2,6] w, float[2,2] v = {0.01, 0.02, 0.03, 0.04}, int64[2] k = {6, 2}"
    nodes = "d = DQ<axis=1, block_size=4>(w, v) r = {} y = MatMul(x, r)"
    rule = "quantized-weight-view"
    fires(rule, constants, nodes.format("Transpose(d)"), "DQ MatMul", tolerance=1e-5)
    declines(rule, "the quantized axis does not survive", constants, nodes.format("Reshape(d, k)"))


def test_weight_views_that_stay():
    constants = "int8[3,6] w, float[3] v = {0.01, 0.02, 0.03}, int64[2] k = {6, 3}"
    rule, nodes = "quantized-weight-view", "d = DQ<axis=0>(w, v) r = Reshape(d, k) y = MatMul(x, r)"
    declines(rule, "the quantized axis does not survive", constants, nodes)
    signature = "(int64[3] n) => (float[?,?,?] y)"
    nodes = "d = DQ(w, s) y = Reshape(d, n)"
    declines(rule, "the shape is not static", constants, nodes, signature=signature)


@pytest.mark.parametrize("read", [True, False])
def test_eliminate_dq_q(read):
    given = {"signature": "(uint8[N,4,6] x) => (uint8[?,?,?] y)", "read": read}
    fires(
        "eliminate-dq-q",
        "",
        "a = DQ(x, s, z) q = Q(a, s, z) y = Transpose(q)",
        "Transpose",
        **given,
    )
    declines(
        "eliminate-dq-q", "the parameters differ", "", "a = DQ(x, t, z) y = Q(a, s, z)", **given
    )
    given["signature"] = "(uint8[N,4,6] x) => (float[?,?,?] y)"
    fires("eliminate-dq-q", "", f"a = DQ(x, s, z) {PAIR}", "DQ", **given)


@pytest.mark.parametrize("read", [True, False])
def test_merge_qdq(read):
    nodes = f"p = Q(x, t, zero) a = DQ(p, s, z) {PAIR}"
    fires("merge-qdq", "", nodes, "FQ" if read else "Q DQ", read=read)
    declines(
        "merge-qdq",
        "the parameters differ",
        "",
        f"p = Q(x, t, z) a = DQ(p, t, z) {PAIR}",
        read=read,
    )


def test_move_fake_quantize():
    rule, both = "move-fake-quantize", "n = Neg(x) {} = Concat<axis=1>(x, n)"
    fires(rule, "", f"{both.format('a')} {PAIR}", "Neg FQ FQ Concat")
    fires(rule, "", f"{both.format('c')} a = Relu(c) {PAIR}", "Neg Relu FQ Relu FQ Concat")
    vector = "float[8] v = {0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08}"
    nodes = f"{both.format('a')} q = Q(a, v) y = DQ(q, v)"
    fires(rule, vector, nodes, "Neg FQ FQ Concat")
    dynamic = "(float[2,C,6] x) => (float[?,?,?] y)"
    declines(rule, "the limits cannot be cut", vector, nodes, signature=dynamic)
    declines(rule, "a branch is quantized", "", f"{FIRST} a = Concat<axis=1>(x, d) {PAIR}")


def test_prepare_quantization_runs_the_rules_that_are_on():
    nodes = """m = Mul(x, c) r = Relu(m) n = Neg(x) a = Concat<axis=1>(r, n)
        q = Q(a, s, zero) d = DQ(q, s, zero) e = Mul(d, c) y = Transpose(e)"""
    fires("prepare-quantization", "float c = {2}", nodes, "Neg FQ FQ Concat Mul Transpose")


def test_propagate_qdq():
    rule, given = "propagate-qdq", {"read": False}
    nodes = f"{FIRST} m = MaxPool<kernel_shape=[2]>(d) y = Transpose(m)"
    fires(rule, "", nodes, "Q DQ MaxPool Q DQ Transpose Q DQ", **given)
    fires(rule, "", f"a = Transpose(x) {PAIR}", "Q DQ Transpose Q DQ", **given)
    declines(rule, "the other side is quantized", "", f"{FIRST} a = Transpose(d) {PAIR}", **given)
    nodes = "q = Q(x, v) d = DQ(q, v) y = Transpose(d)"
    declines(rule, "not one positive scale", CHANNELS, nodes, **given)


def test_unique_dq():
    fires("unique-dq", "", f"{FIRST} a = Neg(d) y = Mul(a, d)", "Q DQ Neg DQ Mul", read=False)


def test_quantize_bias():
    rule, given = "quantize-bias", {"read": False}
    constants = "int8[4,4,1] w, float[4] v = {0.001, 0.002, 0.003, 0.004}, float[4] b"
    nodes = f"{FIRST} k = DQ<axis=0>(w, v) y = Conv(d, k, b)"
    model = fires(rule, constants, nodes, "Q DQ DQ DQ Conv", tolerance=3e-4, **given)
    assert node_of(model, "y").operands[2].producer.operands[0].dtype is DType.INT32
    huge = constants + " = {1e9, 0, 0, 0}"
    declines(rule, "the bias does not fit int32", huge, nodes, **given)
    across = nodes.replace("axis=0", "axis=1")
    declines(rule, "parameters are not per output channel", constants, across, **given)


@pytest.mark.parametrize("number", [0, -0.7, 1.3])
def test_quantize_where(number):
    given = {"read": False, "signature": "(float[N,4,6] x, bool[6] on) => (float[?,?,?] y)"}
    nodes = f"{FIRST} a = Where(on, c, d) {PAIR}"
    fires("quantize-where", f"float c = {{{number}}}", nodes, "Q DQ DQ Where Q DQ", **given)
    declines("quantize-where", "the constant is not finite", "float c = {-inf}", nodes, **given)


def test_binarize_weights():
    signature, nodes = "(float[3,2] x) => (float[3,2] y)", "y = MatMul(x, w)"
    fires(
        "binarize-weights",
        "float[2,2] w = {2, -3, -2, -3}",
        nodes,
        "DQ MatMul",
        signature=signature,
    )
    reason = "the weights do not have two symmetric levels"
    declines("binarize-weights", reason, "float[2,2] w = {2, -2, 3, 3}", nodes, signature=signature)
    constants = "float[2,2] w = {1, -2, 0.5, 3}, double o = {0}, double lo = {-2}, double hi = {2}"
    model = graph(text(constants, "k = FQ<levels=2>(w, o, o, lo, hi) y = MatMul(x, k)", signature))
    apply("binarize-weights", model)
    assert ops(model) == "DQ MatMul"
    assert_computes(model, source(text("float[2,2] w = {2, -2, 2, 2}", nodes, signature)))


@pytest.mark.parametrize(
    "weights", ["int8[6,3] w, int8[3] o = {0,0,0}", "uint8[6,3] w, uint8[3] o = {0,0,0}"]
)
def test_weights_to_fq_and_back_gives_the_same_integers(weights):
    constants = f"{weights}, float[3] v = {{0.01, 0.02, 0.03}}"
    nodes = "k = DQ(w, v, o) y = MatMul(x, k)"
    model = fires("weights-to-fq", constants, nodes, "FQ MatMul", read=False)
    before = node_of(graph(text(constants, nodes, FLOATS)), "k").operands[0]
    assert node_of(model, "k").operands[0].tensor.key() == before.tensor.key()


@pytest.mark.parametrize(
    ("limits", "levels", "opset", "expected"),
    [
        ((-1.28, 1.27, -1.28, 1.27), 256, 21, "Q DQ"),
        ((-1.27, 1.27, 0, 5.08), 255, 21, "Q Clip DQ"),
        ((-1.27, 1.27, 0, 5.08), 255, 11, "Max Min Q DQ"),
        ((0, 1, 0, 2), 1001, 21, "Max Min Q DQ"),
        ((0, 1, 0, 2), 1001, 18, "Max Min Sub Mul Round Mul Add"),
        ((-1, 1, -1, 1), 256, 21, "Max Min Sub Mul Round Mul Add"),
        ((0.5, 0.5, -1, 3), 2, 21, "Max Min Sub Mul Round Greater Cast Mul Add Mul Add"),
    ],
)
def test_fq_to_qdq_computes_the_definition(limits, levels, opset, expected):
    il, ih, ol, oh = limits
    constants = ", ".join(f"double {n} = {{{v}}}" for n, v in zip("abcd", limits, strict=True))
    nodes = f"y = FQ<levels={levels}>(x, a, b, c, d)"
    model = graph(f"g (float[99] x) => (float[99] y) <{constants}> {{ {nodes} }}", opset)
    x = np.random.default_rng(0).normal(size=99).astype(np.float32)
    [y] = run(written(model), {"x": x})
    assert ops(model) == expected
    k = x > il if il == ih else np.rint((np.clip(x, il, ih) - il) / (ih - il) * (levels - 1))
    np.testing.assert_allclose(y, ol + k * (oh - ol) / (levels - 1), atol=1e-6)
