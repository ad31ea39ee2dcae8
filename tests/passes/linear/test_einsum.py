import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.linear.einsum import einsum_to_matmul


def frame(rank):
    result = ",".join("?" * rank)
    return Frame(
        einsum_to_matmul,
        f"(float[N,3,3] x, float[3,3] w, float[3] v) => (float[{result}] y)",
        "int64[1] one = {1}",
    )


@pytest.mark.parametrize(
    ("equation", "operands", "rank", "after"),
    [
        ("bij,jk->bik", "x, w", 3, "MatMul(x, w)"),
        ("...ij, ...jk", "x, x", 3, "MatMul(x, x)"),
        ("bij,j->bi", "x, v", 2, "MatMul(x, v)"),
        ("bij,j->bij", "x, v", 3, "Mul(x, v)"),
        ("bji", "x", 3, "Transpose<perm = [0, 2, 1]>(x)"),
        ("bij->bj", "x", 2, "ReduceSum<keepdims = 0>(x, one)"),
    ],
)
def test_equations_of_one_operator(equation, operands, rank, after):
    frame(rank).rewrites(f'y = Einsum<equation = "{equation}">({operands})', f"y = {after}")


def test_other_equations_stay():
    frame(3).keeps(
        'y = Einsum<equation = "bij,kj->bik">(x, w)', "the equation takes several operators"
    )
    frame(1).keeps('y = Einsum<equation = "ii->i">(w)', "an operand repeats a label")


def test_a_summed_size_that_may_broadcast_stays():
    samples = [{"a": np.ones((2, 3), np.float32), "b": np.ones((1, 2), np.float32)}]
    signature = "(float[2,K] a, float[L,2] b) => (float[2,2] y)"
    Frame(einsum_to_matmul, signature, samples=samples).keeps(
        'y = Einsum<equation = "ij,jk->ik">(a, b)', because="the summed sizes may differ"
    )
