import pytest
from graph_text import Frame

from graphmill.passes.linear.shifts import matmul_add_across

FRAME = Frame(
    matmul_add_across,
    "(float[N,3] x) => (float[?,?] y, float[?,?] z)",
    """float[3,4] w, float[4] b = {1, 2, 3, 4}, float[2] c = {1, 2},
    float[4] plus = {2, 4, 3, 4}, float[4] minus = {0, 0, 3, 4}, float[4] last = {1, 2, 4, 6}""",
    opset=11,
)


@pytest.mark.parametrize(("op", "bias"), [("Add", "plus"), ("Sub", "minus")])
def test_a_shift_of_one_part_joins_the_bias(op, bias):
    FRAME.rewrites(
        f"g = Gemm(x, w, b) s, z = Split<axis = 1>(g) y = {op}(s, c)",
        f"g = Gemm(x, w, {bias}) y, z = Split<axis = 1>(g)",
    )


def test_the_part_need_not_be_the_first():
    FRAME.rewrites(
        "g = Gemm(x, w, b) z, s = Split<axis = 1>(g) y = Add(c, s)",
        "g = Gemm(x, w, last) z, y = Split<axis = 1>(g)",
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "g = MatMul(x, w) s, z = Split<axis = 1>(g) y = Add(s, c)",
        "g = Gemm(x, w, b) s, t = Split<axis = 1>(g) y = Add(s, c) z = Mul(s, t)",
    ],
)
def test_it_needs_a_bias_that_is_its_alone(nodes):
    FRAME.keeps(nodes, "no bias can take the constant")


def test_a_shift_that_broadcasts_stays():
    nodes = "g = Gemm(x, w, b) s, z = Split<axis = 1, split = [1, 3]>(g) y = Add(s, c)"
    FRAME.keeps(nodes, "constant broadcasts")
