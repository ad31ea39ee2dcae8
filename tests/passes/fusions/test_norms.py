import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.fusions.norms import (
    group_norm_fusion,
    instance_norm_fusion,
    layer_norm_fusion,
    rms_norm_fusion,
)

CONSTANTS = """{0} two = {{2}}, {0} eps = {{0.001}}, {0}[4] s, {0}[4] b, {0}[1,1,4] tall,
    {0}[6,1] rows, {0}[6,1] shift, {0}[4] ones = {{1, 1, 1, 1}}"""
DIVISIONS = ["n = Div(d, r)", "i = Reciprocal(r) n = Mul(i, d)"]
EPS = "<epsilon = 0.001>"


def frame(rule, opset=17, dtype="float", shape="N,6,4"):
    signature = f"({dtype}[{shape}] x) => ({dtype}[{shape}] y)"
    return Frame(rule, signature, CONSTANTS.format(dtype), opset=opset)


def core(axis=-1, division=DIVISIONS[0], square="Pow(d, two)"):
    return f"""m = ReduceMean<axes = [{axis}]>(x) d = Sub(x, m) q = {square}
        v = ReduceMean<axes = [{axis}]>(q) e = Add(v, eps) r = Sqrt(e) {division} """


@pytest.mark.parametrize("square", ["Pow(d, two)", "Mul(d, d)"])
@pytest.mark.parametrize("division", DIVISIONS)
def test_layer_norm(square, division):
    nodes = core(2, division, square) + "t = Mul(s, n) y = Add(t, b)"
    frame(layer_norm_fusion).rewrites(nodes, f"y = LayerNormalization{EPS}(x, s, b)")


@pytest.mark.parametrize(
    ("tail", "fused"),
    [
        ("y = Mul(n, s)", f"y = LayerNormalization{EPS}(x, s)"),
        ("y = Mul(n, tall)", f"y = LayerNormalization{EPS}(x, s)"),
        ("y = Add(n, b)", f"y = LayerNormalization{EPS}(x, ones, b)"),
        ("y = Add(n, x)", f"n = LayerNormalization{EPS}(x, ones) y = Add(n, x)"),
        ("t = Mul(n, s) y = Add(t, x)", f"n = LayerNormalization{EPS}(x, s) y = Add(n, x)"),
    ],
)
def test_layer_norm_without_scale_or_bias(tail, fused):
    frame(layer_norm_fusion).rewrites(core() + tail, fused)


def test_what_is_no_layer_norm():
    scaled, fusion = core() + "y = Mul(n, s)", layer_norm_fusion
    frame(fusion, opset=16).keeps(scaled, "needs opset 17")
    frame(fusion, opset=16).keeps(scaled, "a scale or bias follows")
    frame(fusion, dtype="double").keeps(scaled, "it would compute in float32")
    frame(fusion).keeps(core(1) + "y = Mul(n, s)", "the axes are not the last ones")
    frame(fusion).keeps(core() + "y = Mul(n, rows)", "the scale or bias varies along other axes")
    frame(fusion, shape="N,W").keeps(core() + "y = Tanh(n)", "the normalized sizes are not fixed")
    frame(fusion).keeps(core(square="Abs(d)") + "y = Mul(n, s)")


def test_instance_norm():
    nodes = core() + "t = Mul(n, rows) y = Add(t, shift)"
    fused = frame(instance_norm_fusion, opset=11)
    fused.head = fused.head.replace("<", "<float[6] gamma, float[6] beta, ")
    fused.rewrites(nodes, f"y = InstanceNormalization{EPS}(x, gamma, beta)")
    fused.keeps(core() + "y = Mul(n, s)", "constant is not per channel")
    fused.keeps(core(1) + "y = Mul(n, rows)", "the axes are not the spatial ones")
    dynamic = frame(instance_norm_fusion, shape="N,C,4")
    dynamic.keeps(core() + "y = Mul(n, two)", "the channels are not fixed")


CONV = "c = Conv(x, w) "
"""It proves that the length is not 0."""


def adaptive(batch, length="L"):
    signature = f"""(float[{batch},6,{length}] x, float[{batch},6,1] g, float[{batch},6,1] h)
        => (float[{batch},6,{length}] y)"""
    constants = "float two = {2}, float eps = {0.001}, float[6] gamma, float[6] beta"
    constants += ", float[6,6,1] w"
    return Frame(instance_norm_fusion, signature, constants, opset=11)


def test_instance_norm_takes_a_computed_scale_and_bias():
    nodes = core() + "t = Mul(g, n) y = Add(t, h)"
    vectors = "u = Squeeze<axes = [0, 2]>(g) v = Squeeze<axes = [0, 2]>(h) "
    adaptive(1, 5).rewrites(nodes, vectors + f"y = InstanceNormalization{EPS}(x, u, v)")
    plain = f"n = InstanceNormalization{EPS}(c, gamma, beta) t = Mul(g, n) y = Add(t, h)"
    adaptive(2).rewrites(CONV + nodes.replace("(x", "(c"), CONV + plain)
    adaptive(2, length=4).keeps(nodes, "it is part of a layer normalization")


def rms(x="x"):
    return f"q = Mul({x}, {x}) v = ReduceMean(q, last) e = Add(v, eps) r = Sqrt(e) n = Div({x}, r) "


def rms_frame(dtype="float", result=None):
    constants = f"int64[1] last = {{-1}}, float eps = {{0.001}}, {result or dtype}[4] s"
    signature = f"({dtype}[N,4] x) => ({result or dtype}[N,4] y)"
    return Frame(rms_norm_fusion, signature, constants, opset=23)


def test_rms_norm():
    rms_frame().rewrites(rms() + "y = Mul(s, n)", f"y = RMSNormalization{EPS}(x, s)")
    centered = "m = ReduceMean(x, last) d = Sub(x, m) " + rms("d") + "y = Mul(s, n)"
    rms_frame().keeps(centered, "it is part of a layer normalization")


def test_casts_to_float32_and_back_are_absorbed():
    nodes = "w = Cast<to = 1>(x) " + rms("w") + "h = Cast<to = 10>(n) y = Mul(s, h)"
    rms_frame("float16").rewrites(nodes, f"y = RMSNormalization{EPS}(x, s)")
    reason = "the Casts are not a round trip through float32"
    rms_frame("float", "float16").keeps(nodes, reason)


def test_group_norm():
    constants = """int64[3] groups = {0, 2, -1}, int64[3] back = {0, 6, 4}, float[2] gamma,
        int64[3] mixed = {-1, 2, 4}, int64[3] all = {-1, 6, 4}, float[2] beta, float[6,1] s,
        float[6,1] b, float[6] scale, float[6] bias"""
    nodes = """g = Reshape(x, groups) n = InstanceNormalization(g, gamma, beta)
        r = Reshape(n, back) t = Mul(r, s) y = Add(t, b)"""
    signature = "(float[N,6,4] x) => (float[N,6,4] y)"
    fused = Frame(group_norm_fusion, signature, constants, opset=21)
    fused.rewrites(nodes, "y = GroupNormalization<num_groups = 2>(x, scale, bias)")
    other = nodes.replace("groups", "mixed").replace("back", "all")
    fused.keeps(other, "the Reshapes do not group channels")
    Frame(group_norm_fusion, signature, constants, opset=18).keeps(nodes, "needs opset 21")


@pytest.mark.parametrize("size", [0, "N"])
def test_a_size_that_can_be_zero_is_not_normalized(size):
    signature = f"(float[2,{size}] x) => (float[2,{size}] y, int64[1] first)"
    samples = [{"x": np.ones((2, 3 if size else 0), np.float32)}]
    frame = Frame(
        layer_norm_fusion, signature, CONSTANTS.format("float"), opset=17, samples=samples
    )
    nodes = core() + "own = ReduceSum<keepdims = 0>(x, first) y = Mul(n, own)"
    reason = "there may be nothing to normalize" if size else "there is nothing to normalize"
    frame.keeps("first = Constant<value_ints = [0]>() " + nodes, because=reason)


def test_instance_norm_needs_a_length_that_is_never_zero():
    nodes = core() + "t = Mul(g, n) y = Add(t, h)"
    adaptive(1).keeps(nodes, because="there may be nothing to normalize")
