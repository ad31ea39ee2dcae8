import pytest
from attention_text import normal, operators_after
from graph_text import Frame

from graphmill.passes.attention.rotary import (
    rotary_fusion,
    rotary_fusion_pairs,
    rotary_fusion_partial,
)

CONSTANTS = """int64[1] n0 = {0}, int64[1] n1 = {1}, int64[1] n2 = {2}, int64[1] n4 = {4},
    int64[1] n6 = {6}, int64[1] last = {-1}, int64[4] flat = {0, 0, 0, 4},
    int64[4] twice = {0, 0, 1, 1}, float[3,4] fixed = {1, 2, 1, 2, 3, 4, 3, 4, 5, 6, 5, 6}"""
HALVES = "a = Slice(x, n0, n2, last)  b = Slice(x, n2, n4, last)"
SPLIT = "a, b = Split<axis = 3, num_outputs = 2>(x)"
TURNS = "a = Slice(x, n0, n4, last, n2)  b = Slice(x, n1, n4, last, n2)"
TABLES = "d = Concat<axis = -1>(t, t)  cos = Cos(d)  sin = Sin(d)"
NEGATED = "n = Neg(b)  r = Concat<axis = -1>(n, a)"
SUM = "u = Mul(x, cos)  w = Mul(sin, r)  y = Add(u, w)"
PRODUCTS = """cos = Cos(t)  sin = Sin(t)  ac = Mul(a, cos)  bs = Mul(b, sin)  bc = Mul(b, cos)
    as = Mul(a, sin)  re = Sub(ac, bs)  im = Add(as, bc)"""


def stacked(first, second, result):
    return f"""s1 = Unsqueeze({first}, last)  s2 = Unsqueeze({second}, last)
        s = Concat<axis = -1>(s1, s2)  {result} = Reshape(s, flat)"""


def frame(rule=rotary_fusion, x="2,2,3,4", table="3,2", opset=23):
    signature = f"(float[{x}] x, float[{table}] t) => (float[?,?,?,?] y)"
    return Frame(rule, signature, CONSTANTS, opset=opset)


def assert_fuses(frame, nodes, samples=()):
    left = operators_after([frame.rule], frame.text(nodes), samples)
    assert (left["RotaryEmbedding"], left["Mul"]) == (1, 0)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{HALVES} {TABLES} {NEGATED}",
        f"{SPLIT} {TABLES} {NEGATED}",
        f"{HALVES} cos = Cos(fixed)  sin = Sin(fixed) {NEGATED}",
        f"""{TURNS} d = Gather<axis = 1>(t, twice)  cos = Cos(d)  sin = Sin(d)
        n = Neg(b) {stacked("n", "a", "r")}""",
    ],
)
def test_forms_of_the_rotation(nodes):
    assert_fuses(frame(), f"{nodes} {SUM}")


def test_heads_may_follow_the_tokens():
    assert_fuses(frame(x="2,3,2,4", table="3,1,2"), f"{HALVES} {TABLES} {NEGATED} {SUM}")


def test_batch_and_length_still_broadcast():
    sizes = [(2, 3, 2, 3), (2, 3, 1, 1), (1, 1, 2, 3), (2, 0, 1, 0)]
    samples = [normal(x=(n, 2, length, 4), t=(m, 1, rows, 2)) for n, length, m, rows in sizes]
    dynamic = frame(x="N,2,L,4", table="M,1,T,2")
    assert_fuses(dynamic, f"{HALVES} {TABLES} {NEGATED} {SUM}", samples)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{HALVES} {PRODUCTS} y = Concat<axis = 3>(re, im)",
        f"{TURNS} {PRODUCTS} {stacked('re', 'im', 'y')}",
    ],
)
def test_pairs_that_are_computed_apart(nodes):
    assert_fuses(frame(rotary_fusion_pairs), nodes)


def test_near_misses():
    frame().keeps(f"{TURNS} {TABLES} {NEGATED} {SUM}", "not the two halves of x")
    frame(table="3,4").keeps(
        f"{HALVES} cos = Cos(t)  sin = Sin(t) {NEGATED} {SUM}", "a table does not repeat its half"
    )
    rotation = f"{HALVES} {TABLES} {NEGATED} {SUM}"
    frame(table="2,3,2").keeps(rotation, "the tables differ between heads")
    frame(x="3,4", table="1,1,3,2").keeps(
        rotation, "the shapes are not those of heads and their tables"
    )
    frame(opset=18).keeps(rotation, "needs opset 23")
    frame(rotary_fusion_pairs).keeps(
        f"{HALVES} {PRODUCTS} y = Concat<axis = 2>(re, im)",
        "the pairs are not joined on the last axis",
    )


def test_a_rotation_of_the_first_dimensions():
    partial = frame(rotary_fusion_partial, x="2,2,3,6", table="2,3,2")
    front = "f = Slice(x, n0, n4, last)  r = RotaryEmbedding(f, t, t)"
    partial.rewrites(
        f"{front}  b = Slice(x, n4, n6, last)  y = Concat<axis = -1>(r, b)",
        "y = RotaryEmbedding<rotary_embedding_dim = 4>(x, t, t)",
    )
    partial.keeps(
        f"{front}  b = Slice(x, n2, n4, last)  y = Concat<axis = -1>(r, b)", "not the rest of x"
    )
