import pytest
from index_text import Inline

from graphmill.passes.indexing.concats import (
    merge_concats,
    pick_from_concat,
    split_concat,
    split_squeeze_concat,
)

ONE = "(float[N,6] x) => (float[?,?] y)"


def test_nested_concats_and_constants_merge():
    Inline(merge_concats, "(int64[N] x) => (int64[?] y)").rewrites(
        "a = Concat<axis=-1>(x, [1])  y = Concat<axis=0>(a, [2,3], x)",
        "y = Concat<axis=0>(x, [1,2,3], x)",
    )
    frame = Inline(merge_concats, ONE)
    frame.keeps("a = Concat<axis=1>(x, x)  y = Concat<axis=0>(a, a)", "nothing to merge")
    frame.keeps(
        "a = Concat<axis=0>(x, x)  b = Neg(a)  y = Concat<axis=0>(a, b)", "nothing to merge"
    )


@pytest.mark.parametrize(
    ("parts", "axis"),
    [
        ("a, b = Split<axis=1>(x, [2,4])", 1),
        ("a, b = Split<axis=0, num_outputs=2>(x)", 0),
        ("a = Slice(x, [0], [-1])  b = Slice(x, [-1], [END])", 0),
    ],
)
def test_all_parts_give_the_whole(parts, axis):
    frame = Inline(split_concat, ONE)
    frame.rewrites(f"{parts}  c = Concat<axis={axis}>(a, b)  y = Neg(c)", "y = Neg(x)")


def test_some_parts_give_a_slice():
    frame = Inline(split_concat, ONE)
    split = "a, b, c = Split<axis=1>(x, [1,2,3])  "
    frame.rewrites(split + "y = Concat<axis=1>(b, c)", "y = Slice(x, [1], [END], [1])")
    frame.keeps(split + "y = Concat<axis=1>(c, b)", "no parts adjoin")
    frame.keeps(split + "y = Concat<axis=1>(b, c, a)", "too few nodes would go")
    frame.keeps(
        "a = Slice(x, [1], [-1])  b = Slice(x, [-1], [END])  y = Concat<axis=0>(a, b)",
        "no parts adjoin",
    )


PICK = Inline(pick_from_concat, "(float[N,2] a, float[N,3] b) => (float[?,?] y)")
JOIN = "c = Concat<axis=1>(a, b)  "


@pytest.mark.parametrize(
    ("pick", "result"),
    [
        ("s = Slice(c, [3], [5], [1])", "s = Slice(b, [1], [END], [1])"),
        (
            "s = Slice(c, [1,1], [END,-END], [0,1], [1,-1])",
            "s = Slice(a, [1,1], [END,-END], [0,1], [1,-1])",
        ),
        ("s = Gather<axis=1>(c, [-1,2])", "s = Gather<axis=1>(b, [2,0])"),
        ("t, s = Split<axis=1>(c, [2,3])", ""),
    ],
)
def test_a_part_comes_from_its_input(pick, result):
    PICK.rewrites(f"{JOIN} {pick}  y = Neg(s)", f"{result}  y = Neg({'s' if result else 'b'})")


def test_the_end_of_a_dynamic_axis_is_the_last_input():
    frame = Inline(pick_from_concat, "(float[N,2] a, float[3,2] b) => (float[?,?] y)")
    join = "c = Concat<axis=0>(a, b)  "
    frame.rewrites(join + "y = Slice(c, [-2], [END])", "y = Slice(b, [1], [END], [0])")
    frame.keeps(join + "y = Slice(c, [0], [1])", "not within one input")
    frame.keeps(join + "y = Gather(c, [0])", "not within one input")


def test_picks_that_span_inputs_stay():
    PICK.keeps(JOIN + "y = Slice(c, [1], [3], [1])", "not within one input")
    PICK.keeps(JOIN + "y = Slice(c, [1], [3], [0])", "not a known place on the joined axis")


def test_unstacking_and_stacking_is_a_transpose():
    frame = Inline(split_squeeze_concat, "(float[2,N,6] x) => (float[?,?,?] y)")
    parts = """a, b = Split<axis=0>(x, [1,1])  c = Squeeze(a, [0])  d = Squeeze(b, [0])
        e = Unsqueeze(c, [2])  f = Unsqueeze(d, [2])  """
    frame.rewrites(parts + "y = Concat<axis=2>(e, f)", "y = Transpose<perm=[1,2,0]>(x)")
    frame.keeps(parts + "y = Concat<axis=2>(f, e)", "not the elements of an axis in order")
    frame.keeps(
        """a = Gather(x, #0)  b = Gather(x, #1)  c = Reshape(a, [0,2,3])  d = Reshape(b, [0,2,3])
        y = Concat<axis=2>(c, d)""",
        "the views regroup the axes",
    )
