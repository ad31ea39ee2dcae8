import numpy as np
import pytest

from graphmill.passes.linear.padding import pad_conv
from graphmill.testing import assert_rewrites, assert_unchanged

SIDES = "int64[6] widths = {0, 0, 1, 0, 0, 2}"


def graph(body, constants=SIDES, x="float[N,2,9] x"):
    return f"g ({x}) => (float[N,3,?] y) <float[3,2,4] w, {constants}> {{ {body} }}"


@pytest.mark.parametrize(
    ("own", "joined"),
    [
        ("group = 1", "pads = [1, 2]"),
        ("pads = [1, 0]", "pads = [2, 2]"),
        ('auto_pad = "VALID"', "pads = [1, 2]"),
        ('auto_pad = "SAME_UPPER"', "pads = [2, 4]"),
        ('auto_pad = "SAME_LOWER"', "pads = [3, 3]"),
        ('auto_pad = "SAME_UPPER", strides = [3]', "pads = [1, 3], strides = [3]"),
    ],
)
def test_pad_moves_into_conv(own, joined):
    assert_rewrites(
        pad_conv,
        before=graph(f"p = Pad(x, widths) y = Conv<{own}>(p, w)"),
        after=graph(f"y = Conv<{joined}>(x, w)"),
    )


def test_widths_as_an_attribute():
    assert_rewrites(
        pad_conv,
        before=graph("p = Pad<pads = [0, 0, 1, 0, 0, 2]>(x) y = Conv(p, w)"),
        after=graph("y = Conv<pads = [1, 2]>(x, w)"),
        opset=10,
    )


def test_widths_for_some_axes():
    constants = "int64[2] widths = {1, 2}, int64[1] axes = {-1}"
    assert_rewrites(
        pad_conv,
        before=graph('p = Pad(x, widths, "", axes) y = Conv(p, w)', constants),
        after=graph("y = Conv<pads = [1, 2]>(x, w)"),
    )


def integer_graph(body):
    constants = f"uint8[3,2,4] w, uint8 zero = {{7}}, {SIDES}"
    return f"g (uint8[N,2,9] x) => (int32[N,3,?] y) <{constants}> {{ {body} }}"


def test_integers_are_padded_with_their_zero_point():
    assert_rewrites(
        pad_conv,
        before=integer_graph("p = Pad(x, widths, zero) y = ConvInteger(p, w, zero)"),
        after=integer_graph("y = ConvInteger<pads = [1, 2]>(x, w, zero)"),
    )
    text = integer_graph("p = Pad(x, widths) y = ConvInteger(p, w, zero)")
    assert_unchanged(pad_conv, text, because="the padding is not zero")


@pytest.mark.parametrize(
    ("pad", "constants", "reason"),
    [
        ("Pad(x, widths, half)", SIDES + ", float half = {0.5}", "the padding is not zero"),
        ('Pad<mode = "edge">(x, widths)', SIDES, "the padding is not a constant"),
        ("Pad(x, widths)", "int64[6] widths = {0, 0, -1, 0, 0, 2}", "the Pad crops"),
        ("Pad(x, widths)", "int64[6] widths = {1, 0, 0, 0, 0, 0}", "the padding is not spatial"),
    ],
)
def test_other_pads_stay(pad, constants, reason):
    text = graph(f"p = {pad} y = Conv(p, w)", constants).replace("[N,3,?]", "[?,3,?]")
    assert_unchanged(pad_conv, text, because=reason)


def test_widths_from_the_run_stay():
    text = graph("p = Pad(x, given) y = Conv(p, w)", x="float[N,2,9] x, int64[6] given")
    sample = {"x": np.ones((1, 2, 9), np.float32), "given": np.array([0, 0, 1, 0, 0, 1])}
    assert_unchanged(pad_conv, text, because="the widths are not constant", samples=[sample])


def test_strided_same_on_a_dynamic_size_stays():
    body = 'p = Pad(x, widths) y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(p, w)'
    text = graph(body, x="float[N,2,W] x")
    assert_unchanged(pad_conv, text, because="SAME padding depends on the size")


def test_same_that_skips_input_stays():
    body = 'p = Pad(x, widths) y = Conv<auto_pad = "SAME_UPPER", strides = [6]>(p, w)'
    assert_unchanged(pad_conv, graph(body), because="SAME padding is dilated or skips input")
