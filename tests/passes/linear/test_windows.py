import pytest
from graph_text import Frame

from graphmill.passes.linear.windows import dilated_conv, dilated_conv_crop, strides_optimization

BLOCKS = Frame(
    dilated_conv,
    "(float[N,8,12,2] x) => (float[N,8,12,5] y)",
    """float[5,2,3,3] w, int64[6] cut = {-1, 4, 2, 4, 3, 2}, int64[4] batch = {-1, 4, 4, 2},
    int64[6] phases = {2, 3, -1, 4, 4, 5}, int64[4] whole = {-1, 8, 12, 5}""",
)
TO_BATCH = """a = Reshape(x, cut) b = Transpose<perm = [2, 4, 0, 1, 3, 5]>(a) c = Reshape(b, batch)
    d = Transpose<perm = [0, 3, 1, 2]>(c) e = Conv<{}>(d, w) f = Transpose<perm = [0, 2, 3, 1]>(e)
    g = Reshape(f, phases) h = Transpose<perm = [{}, 5]>(g) y = Reshape(h, whole)"""
PADS = "pads = [1, 1, 1, 1]"


def test_space_to_batch_becomes_dilations():
    BLOCKS.rewrites(
        TO_BATCH.format(PADS, "2, 3, 0, 4, 1"),
        """a = Transpose<perm = [0, 3, 1, 2]>(x)
        b = Conv<pads = [2, 3, 2, 3], dilations = [2, 3]>(a, w)
        y = Transpose<perm = [0, 2, 3, 1]>(b)""",
    )


def test_other_rearrangements_stay():
    BLOCKS.keeps(
        TO_BATCH.format(PADS, "2, 0, 3, 1, 4"), "not between space-to-batch and batch-to-space"
    )
    BLOCKS.keeps(
        TO_BATCH.format("pads = [2, 2, 2, 2], dilations = [2, 2]", "2, 3, 0, 4, 1"),
        "the convolution is strided or dilated",
    )


def test_a_crop_narrows_the_pads():
    constants = "float[3,2,3] w, int64[1] one = {1}, int64[1] end = {-2}, int64[1] axis = {-1}"
    frame = Frame(dilated_conv_crop, "(float[N,2,8] x) => (float[N,3,?] y)", constants)
    crop = "y = Slice(c, one, end, axis)"
    frame.rewrites("c = Conv<pads = [2, 2]>(x, w) " + crop, "y = Conv<pads = [1, 0]>(x, w)")
    frame.keeps("c = Conv<pads = [2, 1]>(x, w) " + crop, "the Slice is not a crop of the padding")


STRIDED = Frame(
    strides_optimization,
    "(float[N,2,9] x) => (float[N,3,?] y)",
    "float[3,2,3] v, float[3,3,1] w, float[3,1] c, float[9] places",
)


def test_a_stride_moves_up():
    STRIDED.rewrites(
        """a = Conv<auto_pad = "SAME_UPPER">(x, v) r = Relu(a) s = Sub(c, r)
        y = Conv<strides = [2]>(s, w)""",
        "a = Conv<pads = [1, 1], strides = [2]>(x, v) r = Relu(a) s = Sub(c, r) y = Conv(s, w)",
    )


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Conv<strides = [2], pads = [1, 0]>(a, w)", "not a pointwise convolution"),
        (
            "s = Add(a, places) y = Conv<strides = [2]>(s, w)",
            "no convolution before it can take the stride",
        ),
    ],
)
def test_strides_that_stay(nodes, reason):
    STRIDED.keeps("a = Conv<pads = [1, 1]>(x, v) " + nodes, reason)
