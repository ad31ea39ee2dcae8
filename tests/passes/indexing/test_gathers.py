import numpy as np
import pytest
from index_text import Inline

from graphmill.passes.indexing.gathers import (
    gather_to_squeeze,
    gathers_to_split,
    merge_gathers,
    merge_gathers_nested,
    simplify_indexing,
)

ONE = "(float[N,4] x) => (float[?,?] y)"


def test_joined_gathers_merge():
    frame = Inline(merge_gathers, ONE)
    first = "a = Gather<axis=1>(x, [3])  "
    frame.rewrites(
        first + "b = Gather<axis=-1>(x, [0,-2])  y = Concat<axis=1>(a, b)",
        "y = Gather<axis=1>(x, [3,0,-2])",
    )
    frame.rewrites(
        """i, j = Split([3,0,1], [1,2])  a = Gather<axis=1>(x, i)  b = Gather<axis=1>(x, j)
        y = Concat<axis=1>(a, b)""",
        "y = Gather<axis=1>(x, [3,0,1])",
    )
    frame.keeps(first + "y = Concat<axis=1>(a, x)", "not all gather from one axis of one value")
    frame.keeps(first + "y = Concat<axis=0>(a, a)", "not along an axis of the indices")
    frame.keeps(
        first + "i = Neg([1])  b = Gather<axis=1>(x, i)  y = Concat<axis=1>(a, b)",
        "the indices are no small constant",
    )


def test_nested_gathers_merge():
    frame = Inline(merge_gathers_nested, ONE)
    first = "a = Gather<axis=1>(x, [3,0,1])  "
    frame.rewrites(first + "y = Gather<axis=1>(a, [-1,0])", "y = Gather<axis=1>(x, [1,3])")
    frame.keeps(first + "y = Gather(a, [0])", "not along an axis of the indices")


def test_a_huge_table_is_not_made():
    zeros = ",".join("0" * 1100)
    tables = f"int64[1100,1] i = {{{zeros}}}, int64[1100] j = {{{zeros}}}"
    Inline(merge_gathers_nested, "(bool[1] x) => (bool[?,?] y)", tables).keeps(
        "a = Gather(x, i)  y = Gather<axis=1>(a, j)", "the indices are too many or out of range"
    )


def test_gathers_of_each_index_are_a_split():
    frame = Inline(gathers_to_split, "(float[2,N,4] x) => (float[?,?,?] y)")
    frame.rewrites(
        "a = Gather(x, [-1])  b = Gather(x, [0])  y = Sub(a, b)",
        "b, a = Split<axis=0>(x, [1,1])  y = Sub(a, b)",
    )
    frame.keeps("y = Gather(x, [0])", "not every index is gathered")
    frame.keeps("y = Gather(x, [1,0])", "not one index of a static axis of data")
    frame.keeps(
        "a = Gather(x, #0)  b = Gather(x, #1)  c = Sub(a, b)  y = Add(c, x)", "a Squeeze would stay"
    )


def test_packed_heads_are_split_without_an_axis_of_their_own():
    parted = "r = Reshape(x, [0,0,2,3,2])  "
    Inline(gathers_to_split, "(float[N,T,12] x) => (float[?,?,?,?] y)").rewrites(
        parted
        + "t = Transpose<perm=[2,0,3,1,4]>(r)  a = Gather(t, #0)  b = Gather(t, #1)  y = Sub(a, b)",
        parted
        + """m = Reshape(r, [0,0,6,2])  t = Transpose<perm=[0,2,1,3]>(m)
        a, b = Split<axis=1>(t, [3,3])  y = Sub(a, b)""",
    )


SQUARE = "(float[2,3] x) => (float[?,?] y)"


@pytest.mark.parametrize(
    ("table", "node"),
    [
        ("int64[2,2] i = {2,0,2,0}", "GatherElements<axis=-1>"),
        ("int64[2,2,2] i = {0,2,0,0,1,2,1,0}", "GatherND"),
    ],
)
def test_indices_that_vary_on_one_axis(table, node):
    Inline(simplify_indexing, SQUARE, table).rewrites(
        f"y = {node}(x, i)", "y = Gather<axis=1>(x, [2,0])"
    )


def test_computed_indices_that_vary_on_one_axis():
    samples = [{"x": np.arange(6, dtype="f").reshape(2, 3), "i": np.array([1, 0, 1])}]
    frame = Inline(simplify_indexing, SQUARE.replace(" x", " x, int64[3] i"), samples=samples)
    frame.rewrites(
        "e = Expand(i, [2,3])  y = GatherElements<axis=1>(x, e)", "y = Gather<axis=1>(x, i)"
    )
    frame.rewrites("e = Unsqueeze(i, [1])  y = GatherND(x, e)", "y = Gather<axis=0>(x, i)")


@pytest.mark.parametrize(
    ("table", "node", "reason"),
    [
        (
            "[2,2] i = {2,0,1,0}",
            "GatherElements<axis=1>",
            "the indices may vary along another axis",
        ),
        ("[1,2] i = {2,0}", "GatherElements<axis=1>", "the indices may not cover the other axes"),
        ("[2,1,2] i = {1,2,0,2}", "GatherND", "the indices may vary along another axis"),
    ],
)
def test_other_indices_stay(table, node, reason):
    Inline(simplify_indexing, SQUARE, "int64" + table).keeps(f"y = {node}(x, i)", reason)


def test_scattered_rows():
    tables = """int64[2,3] i = {1,1,1,0,0,0}, int64[2,3] same = {1,1,1,-1,-1,-1},
        int64[2,1] rows = {1,0}"""
    frame = Inline(simplify_indexing, SQUARE, tables)
    frame.rewrites(
        'y = ScatterElements<reduction="add">(x, i, x)',
        'y = ScatterND<reduction="add">(x, rows, x)',
    )
    frame.keeps('y = ScatterElements<reduction="add">(x, same, x)', "not distinct rows of axis 0")


def test_the_only_element_of_an_axis_is_a_view():
    frame = Inline(gather_to_squeeze, "(float[N,1] x) => (float[?] y)")
    frame.rewrites("y = Gather<axis=-1>(x, #-1)", "y = Squeeze(x, [1])")
    frame.keeps("y = Gather(x, #0)", "not the only element of an axis of data")
