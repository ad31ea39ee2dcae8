import pytest
from graph_text import Frame

from graphmill.passes.layout.weights import shuffle_channels, transpose_into_weights

NHWC = "a = Transpose<perm=[0,2,3,1]>(x)"


@pytest.mark.parametrize(
    ("flatten", "product", "w"),
    [
        ("Flatten({})", "MatMul(f, w)", "24,5"),
        ("Reshape({}, t)", "Gemm<transB=1>(f, w, b)", "5,24"),
    ],
)
def test_the_rows_of_a_weight_absorb_a_transpose(flatten, product, w):
    constants = f"float[{w}] w, float[5] b, int64[2] t = {{0, 24}}"
    Frame(transpose_into_weights, "(float[N,2,3,4] x) => (float[?,5] y)", constants).rewrites(
        f"{NHWC} f = {flatten.format('a')} y = {product}",
        f"f = {flatten.format('x')} y = {product}",
    )


def test_a_transpose_that_also_moves_rows_of_the_result_stays():
    Frame(transpose_into_weights, "(float[N,2,3,4] x) => (float[?,5] y)", "float[8,5] w").keeps(
        f"{NHWC} f = Flatten<axis=2>(a) y = MatMul(f, w)", "more than the rows of w would move"
    )


def shuffle(w, split="0, 2, 3, 4, 5"):
    constants = f"float[{w}] w, int64[5] s = {{{split}}}, int64[4] t = {{0, 6, 4, 5}}"
    return Frame(shuffle_channels, "(float[N,6,4,5] x) => (float[?,?,?,?] y)", constants)


SHUFFLE = "a = Reshape(x, s) b = Transpose<perm=[0,2,1,3,4]>(a) c = Reshape(b, t)"


def test_a_conv_absorbs_a_shuffle():
    shuffle("4,6,1,1").rewrites(f"{SHUFFLE} y = Conv(c, w)", "y = Conv(x, w)")


def test_groups_keep_a_shuffle():
    shuffle("4,3,1,1").keeps(f"{SHUFFLE} y = Conv<group=2>(c, w)", "the Conv has groups")


def test_a_shuffle_of_pixels_stays():
    g = shuffle("4,6,1,1", "0, 6, 2, 2, 5")
    g.keeps(f"{SHUFFLE} y = Conv(c, w)", "not a shuffle of channels")


def test_a_flatten_among_the_moved_axes_stays():
    Frame(transpose_into_weights, "(float[N,2,3,1] x) => (float[?,5] y)", "float[6,5] w").keeps(
        "a = Transpose<perm=[0,3,2,1]>(x) f = Flatten<axis=2>(a) y = MatMul(f, w)",
        "more than the rows of w would move",
    )
