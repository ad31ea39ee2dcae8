import pytest
from graph_text import Frame

from graphmill.passes.fusions.reductions import lp_norm_fusion, reduce_fusion, reduce_fusion_mean

CONSTANTS = "int64[1] first = {0}, int64[1] last = {-1}, float four = {4}, float quarter = {0.25}"


def frame(rule, rank=2):
    return Frame(rule, f"(float[N,4] x) => (float[{','.join('?' * rank)}] y)", CONSTANTS)


@pytest.mark.parametrize(
    ("nodes", "kind"),
    [
        ("t = Mul(x, x) y = ReduceSum<keepdims = 0>(t, last)", "SumSquare"),
        ("t = Abs(x) y = ReduceSum<keepdims = 0>(t, last)", "L1"),
        ("t = Mul(x, x) s = ReduceSum<keepdims = 0>(t, last) y = Sqrt(s)", "L2"),
    ],
)
def test_a_step_joins_its_sum(nodes, kind):
    frame(reduce_fusion, 1).rewrites(nodes, f"y = Reduce{kind}<keepdims = 0>(x, last)")


def test_terms_that_are_needed_anyway_stay():
    nodes = "t = Abs(x) s = ReduceSum(t, last) y = Add(s, t)"
    frame(reduce_fusion).keeps(nodes, "inner has another user")


@pytest.mark.parametrize("scaling", ["Div(s, four)", "Mul(quarter, s)"])
def test_a_sum_over_its_count_is_a_mean(scaling):
    nodes = f"s = ReduceSum(x, last) y = {scaling}"
    frame(reduce_fusion_mean).rewrites(nodes, "y = ReduceMean(x, last)")


def test_what_is_no_mean():
    mean = frame(reduce_fusion_mean)
    mean.keeps("s = ReduceSum(x, first) y = Div(s, four)", "the count is not fixed")
    mean.keeps("s = ReduceSum(x, last) y = Mul(s, four)", "constant is not the count")


def test_lp_normalization():
    fused = frame(lp_norm_fusion)
    fused.rewrites("n = ReduceL1(x, last) y = Div(x, n)", "y = LpNormalization<p = 1>(x)")
    fused.keeps("n = ReduceL2(x) y = Div(x, n)", "more than one axis")
