import pytest

from graphmill.passes.linear.conv import add_conv, conv_add, conv_batchnorm, conv_mul, mul_conv
from graphmill.testing import assert_rewrites, assert_unchanged

STATISTICS = "float[4] s, float[4] t, float[4] mean, float[4] var = {0.5, 2, 1, 4}"
CONVOLUTIONS = [
    ("Conv<strides = [2]>", "[4,4,3]"),
    ("Conv<group = 2>", "[4,2,3]"),
    ("Conv<group = 4>", "[4,1,3]"),
    ("ConvTranspose<strides = [2]>", "[4,4,3]"),
    ("ConvTranspose<group = 2>", "[4,2,3]"),
]


def graph(constants, body, x="float[N,4,8] x", y="float[N,?,?] y"):
    return f"g ({x}) => ({y}) <{constants}> {{ {body} }}"


def fused(conv, weights, bias=True):
    if bias:
        return graph(f"float{weights} w, float[4] b", f"y = {conv}(x, w, b)")
    return graph(f"float{weights} w", f"y = {conv}(x, w)")


@pytest.mark.parametrize(("conv", "weights"), CONVOLUTIONS)
@pytest.mark.parametrize("bias", ["", ", b"])
def test_batchnorm_folds_into_conv(conv, weights, bias):
    assert_rewrites(
        conv_batchnorm,
        before=graph(
            f"float{weights} w, {STATISTICS}" + (", float[4] b" if bias else ""),
            f"c = {conv}(x, w{bias}) y = BatchNormalization<epsilon = 0.1>(c, s, t, mean, var)",
        ),
        after=fused(conv, weights),
    )


def test_folded_weights_keep_their_names():
    model = assert_rewrites(
        conv_batchnorm,
        before=graph(
            f"float[4,4,1] w, float[4] b, {STATISTICS}",
            "c = Conv(x, w, b) y = BatchNormalization(c, s, t, mean, var)",
        ),
        after=fused("Conv", "[4,4,1]"),
    )
    assert [value.name for value in model.nodes()[0].inputs] == ["x", "w", "b"]


def test_batchnorm_after_a_tapped_conv_stays():
    text = graph(
        f"float[4,4,1] w, {STATISTICS}",
        "c = Conv(x, w) n = BatchNormalization(c, s, t, mean, var) y = Add(n, c)",
    )
    assert_unchanged(conv_batchnorm, text, because="conv has another user")


def test_batchnorm_in_training_stays():
    text = graph(
        f"float[4,4,1] w, {STATISTICS}",
        "c = Conv(x, w) y, m, v = BatchNormalization<training_mode = 1>(c, s, t, mean, var)",
    )
    assert_unchanged(conv_batchnorm, text, because="training mode")


def test_batchnorm_with_computed_statistics_stays():
    text = graph(
        f"float[4,4,1] w, {STATISTICS}",
        "c = Conv(x, w) y = BatchNormalization(c, given, t, mean, var)",
        x="float[N,4,8] x, float[4] given",
    )
    assert_unchanged(conv_batchnorm, text, because="statistics are not constant")


def test_batchnorm_for_each_element_stays():
    text = graph(
        "float[1,4,7] w, float[1,2] s, float[1,2] var = {1, 2}",
        "c = Conv(x, w) y = BatchNormalization<spatial = 0>(c, s, s, s, var)",
    )
    assert_unchanged(conv_batchnorm, text, because="statistics are not per channel", opset=8)


@pytest.mark.parametrize(("conv", "weights"), CONVOLUTIONS)
@pytest.mark.parametrize("scaling", ["Mul(k, c)", "Div(c, k)"])
def test_scale_folds_into_conv(conv, weights, scaling):
    assert_rewrites(
        conv_mul,
        before=graph(
            f"float{weights} w, float[4] b, float[4,1] k", f"c = {conv}(x, w, b) y = {scaling}"
        ),
        after=fused(conv, weights),
    )


@pytest.mark.parametrize("shift", ["Add(k, c)", "Sub(c, k)", "Sub(k, c)"])
@pytest.mark.parametrize("shape", ["", "[1,4,1]"])
def test_shift_folds_into_conv(shift, shape):
    declared = f"float{shape} k" + ("" if shape else " = {0.5}")
    assert_rewrites(
        conv_add,
        before=graph(f"float[4,4,3] w, {declared}", f"c = Conv(x, w) y = {shift}"),
        after=fused("Conv", "[4,4,3]"),
    )


@pytest.mark.parametrize(("kind", "operator"), [(conv_mul, "Mul"), (conv_add, "Add")])
def test_constant_along_the_last_axis_stays(kind, operator):
    text = graph("float[4,4,5] w, float[4] k", f"c = Conv(x, w) y = {operator}(c, k)")
    assert_unchanged(kind, text, because="constant is not per channel")


def test_division_by_conv_stays():
    assert_unchanged(
        conv_mul, graph("float[4,4,1] w, float[4,1] k", "c = Conv(x, w) y = Div(k, c)")
    )


def test_division_by_zero_stays():
    text = graph("float[2,4,1] w, float[2,1] k = {0, 1}", "c = Conv(x, w) y = Div(c, k)")
    assert_unchanged(conv_mul, text, because="constant overflows")


@pytest.mark.parametrize(("conv", "weights"), CONVOLUTIONS)
@pytest.mark.parametrize("scaling", ["Mul(k, x)", "Div(x, k)"])
def test_scale_before_conv_folds(conv, weights, scaling):
    assert_rewrites(
        mul_conv,
        before=graph(f"float{weights} w, float[4,1] k", f"p = {scaling} y = {conv}(p, w)"),
        after=fused(conv, weights, bias=False),
    )


def test_scale_that_makes_the_channels_stays():
    text = graph("float[4,4,1] w, float[4,1] k", "p = Mul(x, k) y = Conv(p, w)", x="float[N,1,8] x")
    assert_unchanged(mul_conv, text, because="constant broadcasts")


def test_last_factor_of_gelu_stays():
    text = graph(
        "float[4,4,1] w, float root = {1.4142135}, float one = {1}, float half = {0.5}",
        "d = Div(x, root) e = Erf(d) a = Add(e, one) p = Mul(x, a) h = Mul(p, half) y = Conv(h, w)",
    )
    assert_unchanged(mul_conv, text, because="it would break a fusion of the runtime")


@pytest.mark.parametrize(("conv", "weights"), CONVOLUTIONS[:3])
@pytest.mark.parametrize(
    "shift", ["Add(k, x)", "Sub(x, k)", "BatchNormalization(x, s, t, mean, var)"]
)
def test_shift_before_conv_folds(conv, weights, shift):
    assert_rewrites(
        add_conv,
        before=graph(
            f"float{weights} w, float[4,1] k, {STATISTICS}", f"p = {shift} y = {conv}(p, w)"
        ),
        after=fused(conv, weights),
    )


@pytest.mark.parametrize("padding", ["pads = [1, 0]", 'auto_pad = "SAME_UPPER"'])
def test_shift_before_a_padding_conv_stays(padding):
    text = graph("float[4,4,3] w, float[4,1] k", f"p = Add(x, k) y = Conv<{padding}>(p, w)")
    assert_unchanged(add_conv, text, because="the convolution pads")


def test_shift_by_another_input_stays():
    text = graph("float[4,4,3] w", "p = Add(x, x) y = Conv(p, w)")
    assert_unchanged(add_conv, text, because="c is not a constant")


def test_a_shift_folds_into_a_conv_without_filters():
    tail = "y = Concat<axis = 1>(e, x)"
    assert_rewrites(
        add_conv,
        before=graph("float[0,4,1] w, float c = {2}", f"a = Add(x, c) e = Conv(a, w) {tail}"),
        after=graph("float[0,4,1] w, float[0] b", f"e = Conv(x, w, b) {tail}"),
    )
