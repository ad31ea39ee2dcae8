import pytest
from graph_text import Frame

from graphmill.passes.algebra.selection import eliminate_where, not_where


def choosing(rule, dtype="float", opset=18):
    return Frame(
        rule,
        f"({dtype}[N,2] x, {dtype}[2] v, bool[2] p) => ({dtype}[N,2] y)",
        "bool yes = {1}, bool[2] noes = {0, 0}, bool[2] mixed = {1, 0}",
        opset=opset,
    )


@pytest.mark.parametrize(("dtype", "opset"), [("float", 9), ("int64", 18), ("string", 18)])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Where(yes, x, v)",
        "y = Where(noes, v, x)",
        "y = Where(p, x, x)",
        "s = Shape(x) c = ConstantOfShape<value = bool[1] {1}>(s) y = Where(c, x, v)",
        "s = Shape(x) c = Expand(noes, s) y = Where(c, v, x)",
    ],
)
def test_where_without_a_choice_goes(nodes, dtype, opset):
    choosing(eliminate_where, dtype, opset).rewrites(nodes, "y = Identity(x)")


def test_condition_that_follows_from_shapes():
    frame = Frame(eliminate_where, "(float[N,M] x) => (int64[2] y)", "int64 free = {-1}")
    frame.rewrites("s = Shape(x) c = Equal(s, free) y = Where(c, free, s)", "y = Shape(x)")


def test_branch_that_broadcasts_is_expanded():
    constants = "bool[3] yes = {1, 1, 1}, float c = {0}, int64[2] wide = {1, 3}"
    frame = Frame(eliminate_where, "(float[N,1] x) => (float[N,3] y)", constants)
    frame.rewrites("y = Where(yes, x, c)", "y = Expand(x, wide)")


def test_constant_branches_are_compared_bit_for_bit():
    constants = "float a = {0}, float b = {0}, float negative = {-0.0}, int64[1] two = {2}"
    frame = Frame(eliminate_where, "(bool[2] p) => (float[2] y)", constants)
    frame.rewrites("y = Where(p, a, b)", "y = Expand(a, two)")
    frame.keeps("y = Where(p, a, negative)", because="the condition may vary")


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Where(p, x, v)", "the condition may vary"),
        ("Where(mixed, x, v)", "the condition may vary"),
        ("Where(yes, v, x)", "the broadcast shape is not constant"),
    ],
)
def test_where_stays(node, reason):
    choosing(eliminate_where).keeps(f"y = {node}", because=reason)


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_negated_condition_swaps_the_branches(dtype):
    choosing(not_where, dtype).rewrites("n = Not(p) y = Where(n, x, v)", "y = Where(p, v, x)")


def test_plain_condition_stays():
    choosing(not_where).keeps("y = Where(p, x, v)")
