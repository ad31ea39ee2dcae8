import numpy as np
import pytest
from graph_text import Frame, edge_values, scalars

from graphmill.passes.fusions.piecewise import (
    hard_sigmoid_fusion,
    hard_swish_fusion,
    leaky_relu_fusion,
    prelu_fusion,
    prelu_fusion_abs,
    relu_fusion,
)

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "six": 6, "half": 0.5, "tenth": 0.1}
EDGES = [{"x": edge_values("float")[0]}, {"x": np.linspace(-4, 4, 17, dtype=np.float32)}]
RELU6 = "s = Add(x, three) c = Clip(s, zero, six) "
SIXTH = "<alpha = 0.16666667, beta = 0.5>"


def frame(rule, dtype="float", extra="", **options):
    numbers = NUMBERS if dtype != "int32" else {"zero": 0, "three": 3, "six": 6}
    options.setdefault("samples", EDGES if dtype == "float" else ())
    return Frame(
        rule, f"({dtype}[N] x) => ({dtype}[?] y)", scalars(dtype, **numbers) + extra, **options
    )


def test_max_with_zero_is_relu():
    frame(relu_fusion).rewrites("y = Max(zero, x)", "y = Relu(x)")
    frame(relu_fusion).keeps("y = Max(tenth, x)")
    frame(relu_fusion, "int32").keeps("y = Max(x, zero)", "not a float")


@pytest.mark.parametrize(
    "choice",
    [
        "y = Max(x, l)",
        "g = Greater(x, zero) y = Where(g, x, l)",
        "g = Less(x, zero) y = Where(g, l, x)",
    ],
)
def test_leaky_relu(choice):
    frame(leaky_relu_fusion).rewrites(
        f"l = Mul(tenth, x) {choice}", "y = LeakyRelu<alpha = 0.1>(x)"
    )


def test_what_is_no_leaky_relu():
    frame(leaky_relu_fusion).keeps(
        "l = Mul(x, two) y = Max(x, l)", "the slope is not between 0 and 1"
    )
    leak = "l = Mul(x, tenth) y = Max(x, l)"
    frame(leaky_relu_fusion, "double").keeps(leak, "an attribute cannot hold a double")
    varied = Frame(leaky_relu_fusion, "(float[2] x) => (float[2] y)", "float[2] tenth = {0.1, 0.2}")
    varied.keeps(leak, "constant is not a finite scalar")


@pytest.mark.parametrize(
    ("negative", "slope"),
    [
        ("n = Neg(x) q = Relu(n) t = Mul(a, q) y = Sub(r, t)", "a"),
        ("n = Neg(x) q = Relu(n) t = Mul(a, q) y = Add(r, t)", "minus"),
        ("n = Min(x, zero) t = Mul(n, a) y = Add(t, r)", "a"),
    ],
)
def test_prelu(negative, slope):
    constants = scalars("float", **NUMBERS) + ", float[2] a = {0.1, 3}, float[2] minus = {-0.1, -3}"
    fused = Frame(prelu_fusion, "(float[N,2] x) => (float[N,2] y)", constants)
    fused.rewrites(f"r = Relu(x) {negative}", f"y = PRelu(x, {slope})")


def test_prelu_by_abs_is_a_rule_of_its_own_since_it_differs_at_infinity():
    nodes = "r = Relu(x) n = Abs(x) d = Sub(x, n) q = Mul(tenth, d) t = Mul(q, half) y = Add(r, t)"
    frame(prelu_fusion).keeps(nodes)
    frame(prelu_fusion_abs, samples=EDGES[1:]).rewrites(nodes, "y = PRelu(x, tenth)")


def test_an_infinite_slope_spoils_the_positive_side_too():
    constants = "float zero = {0}, float[2] a = {0.5, inf}"
    Frame(prelu_fusion, "(float[N,2] x) => (float[N,2] y)", constants).keeps(
        "r = Relu(x) n = Min(x, zero) t = Mul(n, a) y = Add(t, r)", "the slope is not finite"
    )


def test_a_slope_that_broadcasts_is_no_prelu():
    wide = Frame(prelu_fusion, "(float[N,1] x) => (float[N,2] y)", "float zero = {0}, float[2] a")
    wide.keeps("r = Relu(x) n = Min(x, zero) t = Mul(n, a) y = Add(t, r)", "constant broadcasts")


@pytest.mark.parametrize(
    ("nodes", "attrs"),
    [
        (RELU6 + "y = Div(c, six)", SIXTH),
        ("s = Add(x, three) r = Relu(s) c = Min(r, six) y = Div(c, six)", SIXTH),
        ("t = Mul(x, tenth) s = Add(t, half) y = Clip(s, zero, one)", "<alpha = 0.1>"),
        ("t = Div(x, two) s = Add(tenth, t) y = Clip(s, zero, one)", "<alpha = 0.5, beta = 0.1>"),
    ],
)
def test_hard_sigmoid(nodes, attrs):
    frame(hard_sigmoid_fusion).rewrites(nodes, f"y = HardSigmoid{attrs}(x)")


def test_what_is_no_hard_sigmoid():
    frame(hard_sigmoid_fusion).keeps(RELU6 + "y = Div(c, three)")
    flat = "t = Mul(x, zero) s = Add(t, half) y = Clip(s, zero, one)"
    frame(hard_sigmoid_fusion).keeps(flat, "the slope is 0")
    frame(hard_sigmoid_fusion, "int32").keeps(RELU6 + "y = Div(c, six)", "not a float")


@pytest.mark.parametrize(
    "tail",
    [
        "t = Mul(x, c) y = Div(t, six)",
        "t = Div(c, six) y = Mul(t, x)",
        "t = Div(x, six) y = Mul(c, t)",
    ],
)
def test_hard_swish(tail):
    frame(hard_swish_fusion).rewrites(RELU6 + tail, "y = HardSwish(x)")
    older = f"g = HardSigmoid{SIXTH}(x) y = Mul(x, g)"
    frame(hard_swish_fusion, opset=13).rewrites(RELU6 + tail, older)


def test_a_hard_sigmoid_gate():
    gated = f"g = HardSigmoid{SIXTH}(x) y = Mul(x, g)"
    frame(hard_swish_fusion).rewrites(gated, "y = HardSwish(x)")
    frame(hard_swish_fusion, opset=13).keeps(gated, "needs opset 14")
    frame(hard_swish_fusion).keeps("g = HardSigmoid(x) y = Mul(x, g)", "the slope is not 1/6")
