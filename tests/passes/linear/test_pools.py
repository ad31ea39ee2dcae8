import pytest
from graph_text import Frame

from graphmill.passes import find_pass
from graphmill.passes.linear.padding import explicit_pads, pad_avgpool, pad_maxpool


def frame(rule):
    constants = "int64[6] sides = {0, 0, 1, 0, 0, 1}, float low = {-inf}, float[2,2,4] w"
    return Frame(rule, "(float[N,2,9] x) => (float[N,2,?] y)", constants)


def test_zeros_count_in_an_average():
    frame(pad_avgpool).rewrites(
        "p = Pad(x, sides) y = AveragePool<kernel_shape = [3]>(p)",
        "y = AveragePool<kernel_shape = [3], pads = [1, 1], count_include_pad = 1>(x)",
    )


@pytest.mark.parametrize(
    ("attrs", "reason"),
    [
        ("pads = [1, 0]", "the pool's own pads do not count"),
        ("pads = [2, 0], count_include_pad = 1", "a window would hold only padding"),
        ("ceil_mode = 1", "the pool is dilated or rounds up"),
    ],
)
def test_averages_that_stay(attrs, reason):
    frame(pad_avgpool).keeps(
        f"p = Pad(x, sides) y = AveragePool<kernel_shape = [3], {attrs}>(p)", reason
    )


def test_padding_joins_a_maximum_only_if_it_never_wins():
    pool, padded = (
        "y = MaxPool<kernel_shape = [3]>(p)",
        "y = MaxPool<kernel_shape = [3], pads = [1, 1]>",
    )
    frame(pad_maxpool).keeps("p = Pad(x, sides, low) " + pool, "a window could hold only -inf")
    frame(pad_maxpool).rewrites(
        "r = Relu(x) p = Pad(r, sides, low) " + pool, f"r = Relu(x) {padded}(r)"
    )
    frame(pad_maxpool).rewrites("r = Relu(x) p = Pad(r, sides) " + pool, f"r = Relu(x) {padded}(r)")
    frame(pad_maxpool).keeps("p = Pad(x, sides) " + pool, "the padding could be the maximum")


@pytest.mark.parametrize("node", ["Conv<{}>(x, w)", "AveragePool<kernel_shape = [4], {}>(x)"])
def test_auto_pad_is_written_out(node):
    frame(explicit_pads).rewrites(
        "y = " + node.format('auto_pad = "SAME_LOWER"'), "y = " + node.format("pads = [2, 1]")
    )


def test_a_pool_does_not_take_the_padding_of_what_may_be_empty():
    sides = "int64[6] sides = {0, 0, 1, 0, 0, 1}"
    Frame(pad_avgpool, "(float[1,2,N] x) => (float[1,2,?] y)", sides).keeps(
        "p = Pad(x, sides) y = AveragePool<kernel_shape = [2]>(p)", "the input may be empty"
    )


def test_what_may_be_empty_is_not_padded_by_a_convolution():
    sides = "int64[6] sides = {0, 0, 1, 0, 0, 1}"
    Frame(find_pass("pad-to-conv"), "(float[1,2,N] x) => (float[1,2,?] y)", sides).keeps(
        "y = Pad(x, sides)", "the input may be empty"
    )
