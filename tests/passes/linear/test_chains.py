import pytest
from graph_text import Frame, scalars

from graphmill.passes.linear.chains import linear_chain, norm_affine, random_uniform_fusion

NUMBERS = scalars("float", a=2, b=3, tiny=1e-12, magic=8388608)
CHAIN = Frame(
    linear_chain,
    "(float[2,3] x) => (float[2,3] y)",
    NUMBERS + ", float s, float t, float[3] row, float[2,1] column",
)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("p = Mul(a, x) y = Div(p, b)", "y = Mul(x, s)"),
        ("p = Div(x, a) q = Sub(p, b) y = Div(q, b)", "p = Mul(x, s) y = Add(p, t)"),
        ("p = Add(x, a) y = Sub(b, p)", "y = Sub(t, x)"),
    ],
)
def test_runs_get_shorter(before, after):
    CHAIN.rewrites(before, after)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("p = Add(x, a) y = Mul(p, b)", "it would save no node"),
        ("p = Add(x, magic) y = Sub(p, magic)", "a constant is extreme"),
        ("p = Add(x, tiny) y = Add(p, a)", "a constant is extreme"),
        ("p = Sub(x, a) y = Add(p, tiny)", "a constant is extreme"),
        ("p = Add(x, row) y = Add(p, column)", "the constants would grow"),
        ("p = Div(a, x) y = Mul(p, b)", "not an affine map"),
        ("p = Mul(x, a) q = Div(p, b) y = Floor(q)", "the rounding must stay"),
    ],
)
def test_runs_that_stay(nodes, reason):
    CHAIN.keeps(nodes, reason)


def test_integers_add_up_but_do_not_divide():
    frame = Frame(linear_chain, "(int64[4] x) => (int64[4] y)", scalars("int64", a=2, b=3, c=-1))
    frame.rewrites("p = Add(x, a) y = Sub(p, b)", "y = Add(x, c)")
    frame.keeps("p = Div(x, a) y = Mul(p, a)", "not an affine map")


NORM = (
    NUMBERS + ", float[3] g, float[3] h, float[3] v = {1, 2, 3}, float[3] row, float[3,1] channel"
)


@pytest.mark.parametrize("op", ["Mul", "Sub"])
@pytest.mark.parametrize(
    ("norm", "fits", "misfits"),
    [
        ("BatchNormalization(x, g, h, v, v)", "channel", "row"),
        ("InstanceNormalization(x, g, h)", "channel", "row"),
        ("LayerNormalization(x, g, h)", "row", "channel"),
    ],
)
def test_a_normalization_takes_constants_along_its_scale(op, norm, fits, misfits):
    frame = Frame(norm_affine, "(float[N,3,3] x) => (float[N,3,3] y)", NORM)
    frame.rewrites(f"n = {norm} y = {op}({fits}, n)", f"y = {norm}")
    frame.keeps(f"n = {norm} y = {op}(n, {misfits})", "constant is not per channel")


def test_rms_takes_only_factors():
    frame = Frame(norm_affine, "(float[N,3] x) => (float[N,3] y)", NORM, opset=23)
    frame.rewrites("n = RMSNormalization(x, g) y = Div(n, a)", "y = RMSNormalization(x, g)")
    frame.keeps("n = RMSNormalization(x, g) y = Add(n, a)", "RMSNormalization has no bias")


def test_random_bounds():
    frame = Frame(
        random_uniform_fusion, "(float[3] x) => (float[3] y)", NUMBERS + ", float c = {-1}"
    )
    draw = "r = RandomUniformLike<seed = 1.0>(x) "
    frame.rewrites(
        draw + "p = Mul(r, a) y = Add(p, b)",
        "y = RandomUniformLike<seed = 1.0, low = 3.0, high = 5.0>(x)",
    )
    frame.keeps(draw + "y = Mul(r, c)", "the map does not give an interval")
