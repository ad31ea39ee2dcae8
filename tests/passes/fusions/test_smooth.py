import pytest
from graph_text import Frame, scalars

from graphmill.passes.fusions.smooth import (
    gelu_fusion,
    mish_fusion,
    sigmoid_fusion,
    softplus_fusion,
    swish_fusion,
)

NUMBERS = scalars(
    "float", one=1, two=2, minus=-2, three=3, half=0.5, root2=1.4142135, root=0.7978846, k=0.044715
)
ERF = "d = Div(x, root2) s = Erf(d) "
TANH = "a = Add(x, c) b = Mul(a, root) s = Tanh(b) "


def frame(rule, opset=24):
    return Frame(rule, "(float[N] x, float[N] u) => (float[N] y)", NUMBERS, opset=opset)


@pytest.mark.parametrize(
    ("inner", "quotient", "fused"),
    [
        ("Neg(x)", "Div(one, d)", "y = Sigmoid(x)"),
        ("Neg(x)", "Reciprocal(d)", "y = Sigmoid(x)"),
        ("Mul(x, minus)", "Div(x, d)", "t = Mul(x, two) g = Sigmoid(t) y = Mul(x, g)"),
    ],
)
def test_sigmoid(inner, quotient, fused):
    frame(sigmoid_fusion).rewrites(f"n = {inner} e = Exp(n) d = Add(one, e) y = {quotient}", fused)


def test_another_numerator_is_no_sigmoid():
    frame(sigmoid_fusion).keeps("n = Neg(x) e = Exp(n) d = Add(one, e) y = Div(u, d)")


def test_swish():
    gated = "t = Mul(x, two) g = Sigmoid(t) y = Mul(x, g)"
    frame(swish_fusion).rewrites(gated, "y = Swish<alpha = 2.0>(x)")
    frame(swish_fusion).keeps("g = Sigmoid(u) y = Mul(x, g)")


def test_softplus():
    frame(softplus_fusion).rewrites("e = Exp(x) a = Add(e, one) y = Log(a)", "y = Softplus(x)")
    frame(softplus_fusion).keeps("e = Exp(x) a = Add(e, two) y = Log(a)")


def test_mish():
    frame(mish_fusion).rewrites("s = Softplus(x) t = Tanh(s) y = Mul(t, x)", "y = Mish(x)")
    frame(mish_fusion).keeps("s = Softplus(x) t = Tanh(s) y = Mul(t, u)")


@pytest.mark.parametrize(
    "tail",
    [
        "o = Add(s, one) m = Mul(x, o) y = Mul(m, half)",
        "o = Add(s, one) m = Mul(half, x) y = Mul(m, o)",
        "o = Add(s, one) m = Mul(x, o) y = Div(m, two)",
        "h = Mul(s, half) o = Add(h, half) y = Mul(x, o)",
    ],
)
@pytest.mark.parametrize(
    ("head", "fused"),
    [
        (ERF, "y = Gelu(x)"),
        ("q = Pow(x, three) c = Mul(k, q) " + TANH, 'y = Gelu<approximate = "tanh">(x)'),
        ("p = Mul(k, x) q = Mul(x, p) c = Mul(x, q) " + TANH, 'y = Gelu<approximate = "tanh">(x)'),
    ],
)
def test_gelu(head, tail, fused):
    frame(gelu_fusion).rewrites(head + tail, fused)


def test_what_is_no_gelu():
    tail = "o = Add(s, one) m = Mul(x, o) y = Mul(m, half)"
    frame(gelu_fusion, opset=19).keeps(ERF + tail, "needs opset 20")
    frame(gelu_fusion).keeps(ERF.replace("Erf", "Tanh") + tail)
    frame(gelu_fusion).keeps(ERF.replace("x", "u") + tail)
