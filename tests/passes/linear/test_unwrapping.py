import pytest
from graph_text import Frame

from graphmill.passes.linear.unwrapping import (
    batched_gemm,
    unwrap_matmul,
    unwrap_matmul_batches,
    unwrap_matmul_transposes,
)

CONSTANTS = """float[4,4] w, float[4] b, float[6,4] full, int64[2] rows = {-1, 4},
    int64[3] back = {2, 3, 4}, int64[3] other = {3, 2, 4}, int64[3] cut = {6, 2, 2}"""
AFFINE = "p = MatMul(x, w) y = Add(p, b)"


def frame(rule=unwrap_matmul, result="2,3,4"):
    return Frame(rule, f"(float[2,3,4] x) => (float[{result}] y)", CONSTANTS)


@pytest.mark.parametrize(
    "inner",
    ["g = Gemm(r, w, b)", "g = Gemm<transB = 1>(r, w, b)", "p = MatMul(r, w) g = Add(b, p)"],
)
def test_views_of_the_batch_go(inner):
    frame().rewrites(f"r = Reshape(x, rows) {inner} y = Reshape(g, back)", AFFINE)


def test_heads_merge_without_the_computed_target():
    signature = "(float[N,S,2,2] x) => (float[N,S,4] y)"
    constants = CONSTANTS + ", int64[1] four = {4}, int64[3] merged = {0, 0, 4}"
    Frame(unwrap_matmul, signature, constants).rewrites(
        """r = Reshape(x, rows) g = Gemm(r, w, b) s = Shape<end = 2>(x)
        t = Concat<axis = 0>(s, four) y = Reshape(g, t)""",
        "r = Reshape(x, merged) p = MatMul(r, w) y = Add(p, b)",
    )


@pytest.mark.parametrize(
    ("gemm", "target", "result", "reason"),
    [
        ("Gemm(r, w, b)", "cut", "6,2,2", "the views touch more than batch axes"),
        ("Gemm(r, w, b)", "other", "3,2,4", "it would save no node"),
        ("Gemm(r, w, full)", "back", "2,3,4", "the bias is not a row"),
        ("Gemm<beta = 2.0>(r, w, b)", "back", "2,3,4", "the Gemm does more than MatMul and Add"),
    ],
)
def test_gemms_that_stay_wrapped(gemm, target, result, reason):
    frame(result=result).keeps(f"r = Reshape(x, rows) g = {gemm} y = Reshape(g, {target})", reason)


def test_folded_batches_of_both_operands():
    constants = "int64[3] fold = {6, 2, 2}, int64[4] back = {2, 3, 2, 2}"
    nodes = "a = Reshape(x, fold) b = Reshape(z, fold) p = MatMul(a, b) y = Reshape(p, back)"
    signature = "(float[2,3,2,2] x, float[{},2,2] z) => (float[2,3,2,2] y)"
    Frame(unwrap_matmul_batches, signature.format("2,3"), constants).rewrites(
        nodes, "y = MatMul(x, z)"
    )
    Frame(unwrap_matmul_batches, signature.format("3,2"), constants).keeps(
        nodes, "the batch axes differ"
    )


def test_transposes_of_batch_axes_cancel():
    nodes = "t = Transpose<perm = [1, 0, 2]>(x) p = MatMul(t, w) a = Add(p, b) "
    frame(unwrap_matmul_transposes).rewrites(nodes + "y = Transpose<perm = [1, 0, 2]>(a)", AFFINE)
    frame(unwrap_matmul_transposes, "4,2,3").keeps(
        nodes + "y = Transpose(a)", "the Transposes do not cancel"
    )


def test_batched_gemm():
    gemm = "r = Flatten<axis = 2>(x) g = Gemm(r, w, b) "
    frame(batched_gemm).rewrites(AFFINE, gemm + "y = Reshape(g, back)")
    constants = CONSTANTS + "".join(
        f", int64[1] {name} = {{{n}}}"
        for name, n in [("zero", 0), ("one", 1), ("two", 2), ("last", -1)]
    )
    Frame(batched_gemm, "(float[N,S,4] x) => (float[N,S,4] y)", constants).rewrites(
        AFFINE,
        gemm
        + """s = Shape(x) n = Slice(s, zero, last) t = Shape(w) c = Slice(t, one, two)
        z = Concat<axis = 0>(n, c) y = Reshape<allowzero = 1>(g, z)""",
    )
    matrices = Frame(batched_gemm, "(float[N,4] x) => (float[N,4] y)", CONSTANTS)
    matrices.keeps(AFFINE, "not a batch times a matrix")
