import pytest
from graph_text import Frame
from single_pass import run_pass

from graphmill.passes.linear.split_heads import fuse_qkv_packed, fuse_qkv_transposes, fuse_qkv_views
from graphmill.testing import parse_model

SIZES = """int64[2] n = {4, 2}, int64[2] heads = {2, 1}, int64[4] two = {0, 0, 2, 2},
    int64[4] one = {0, 0, 1, 2}, int64[4] three = {0, 0, 3, 2}, int64[4] deep = {0, 0, 2, 1}"""
PARTS = "a, b = Split<axis = -1>(x, n) q = Reshape(a, two) "


def views(k):
    return Frame(fuse_qkv_views, f"(float[N,S,6] x) => (float[N,S,2,2] q, float[N,S,{k}] k)", SIZES)


def test_views_with_unequal_counts_of_heads_move_up():
    views("1,2").rewrites(
        PARTS + "k = Reshape(b, one)", "r = Reshape(x, three) q, k = Split<axis = 2>(r, heads)"
    )


def test_views_that_stay():
    views("2,1").keeps(PARTS + "k = Reshape(b, deep)", "the views differ")
    views("2").keeps(PARTS + "k = Relu(b)", "the parts are used differently")
    Frame(
        fuse_qkv_views, "(float[N,6] x) => (float[1,?,6] q, float[1,?,6] k)", "int64[1] z = {0}"
    ).keeps(
        "d = Concat<axis = 0>(x, x) a, b = Split<num_outputs = 2>(d) "
        "q = Unsqueeze(a, z) k = Unsqueeze(b, z)",
        "the sizes of the parts are unknown",
    )


def test_transposes_move_up_and_keys_keep_one():
    signature = "(float[N,S,3,2] x) => (float[N,1,S,2] q, float[N,1,2,S] k, float[N,1,S,2] v)"
    turn = "Transpose<perm = [0, 2, 1, 3]>"
    Frame(fuse_qkv_transposes, signature, "int64[3] n = {1, 1, 1}").rewrites(
        f"""a, b, c = Split<axis = 2>(x, n)
        k = Transpose<perm = [0, 2, 3, 1]>(b) q = {turn}(a) v = {turn}(c)""",
        f"t = {turn}(x) q, b, v = Split<axis = 1>(t, n) k = Transpose<perm = [0, 1, 3, 2]>(b)",
    )


def test_different_transposes_stay():
    Frame(fuse_qkv_transposes, "(float[2,2,6] x) => (float[4,2,2] q, float[2,2,2] k)", SIZES).keeps(
        "a, b = Split<axis = 2>(x, n) q = Transpose(a) k = Transpose<perm = [1, 0, 2]>(b)",
        "the Transposes differ",
    )


PACKED = """int64[5] s = {0, 0, 2, 3, 2}, int64[4] r = {0, 0, 6, 2}, int64[2] n = {3, 3},
    int64 first = {0}, int64 last = {-1}, int64[1] z = {0}, int64[5] late = {0, 0, 3, 2, 2}"""
PICKS = "k = Gather(t, last) q = Gather(t, first)"


@pytest.mark.parametrize(
    "picks", [PICKS, "a, b = Split<num_outputs = 2>(t) q = Squeeze(a, z) k = Squeeze(b, z)"]
)
def test_a_packed_axis_joins_the_heads(picks):
    frame = Frame(
        fuse_qkv_packed, "(float[N,S,12] x) => (float[N,3,S,2] q, float[N,3,S,2] k)", PACKED
    )
    frame.rewrites(
        "p = Reshape(x, s) t = Transpose<perm = [2, 0, 3, 1, 4]>(p) " + picks,
        "p = Reshape(x, r) t = Transpose<perm = [0, 2, 1, 3]>(p) q, k = Split<axis = 1>(t, n)",
    )


def test_a_packed_last_axis_stays():
    frame = Frame(
        fuse_qkv_packed, "(float[N,S,12] x) => (float[N,3,S,2] q, float[N,3,S,2] k)", PACKED
    )
    frame.keeps(
        "p = Reshape(x, late) t = Transpose<perm = [4, 0, 2, 1, 3]>(p) " + PICKS,
        "no axis can join the one that is taken apart",
    )


def test_channels_divide_before_a_dynamic_axis():
    constants = "int64[4] s = {0, 2, 2, -1}, int64[4] wide = {0, 4, 2, -1}, int64[2] n = {2, 2}"
    signature = "(float[N,8,T] x) => (float[N,2,2,T] q, float[N,2,2,T] k)"
    Frame(fuse_qkv_views, signature, constants).rewrites(
        "a, b = Split<axis = 1, num_outputs = 2>(x) q = Reshape(a, s) k = Reshape(b, s)",
        "r = Reshape(x, wide) q, k = Split<axis = 1>(r, n)",
    )


def test_an_empty_axis_is_not_written_as_a_copy():
    model = parse_model(
        """g (float[N,8,0] x) => (float[?,?,?,?] q, float[?,?,?,?] k) <int64[4] s = {0, 2, 2, -1}>
        { a, b = Split<axis = 1, num_outputs = 2>(x) q = Reshape(a, s) k = Reshape(b, s) }"""
    )
    run_pass(fuse_qkv_views, model)
    assert [node.ints("shape") for node in model.nodes() if node.op == "Reshape"] == [(0, 4, 2, -1)]
