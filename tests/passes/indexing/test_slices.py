import itertools

import pytest
from index_text import Inline

from graphmill.passes.indexing.cuts import END, Cut, normalized
from graphmill.passes.indexing.slices import (
    GroupedStridedSliceOptimizer,
    SharedStridedSliceEraser,
    StridedSliceOptimization,
    UselessStridedSliceEraser,
    backward_slice_end,
    merge_slices,
    slice_squeeze,
    split_reversal,
)

ONE = "(float[N,8] x) => (float[?,?] y)"
TWO = "(float[N,8] x) => (float[?,?] y, float[?,?] z)"


def test_the_normal_form_is_one_for_each_selection():
    bounds = [-END, *range(-6, 7), END]
    for size in range(5):
        forms = {}
        for cut in itertools.starmap(Cut, itertools.product(bounds, bounds, [-3, -2, -1, 1, 2, 3])):
            form, places = normalized(cut, size, (size,)), tuple(cut.places(size))
            assert tuple(form.places(size)) == places
            assert forms.setdefault(places, form) == form


@pytest.mark.parametrize(
    "bounds", ["[0], [END], [0]", "[-9], [8], [-1]", "[0,0], [2147483647,99]", "[-END], [END]"]
)
def test_a_slice_of_everything_goes(bounds):
    frame = Inline(UselessStridedSliceEraser, ONE)
    frame.rewrites(f"s = Slice(x, {bounds})  y = Neg(s)", "y = Neg(x)")


def test_a_slice_up_to_the_size_goes():
    frame = Inline(UselessStridedSliceEraser, ONE)
    frame.rewrites("n = Shape<end=1>(x)  s = Slice(x, [0], n)  y = Neg(s)", "y = Neg(x)")


@pytest.mark.parametrize(
    "bounds", ["[-1], [-END], [1], [-1]", "[0], [END], [0], [2]", "[0], [1000]", "[1], [END]"]
)
def test_other_slices_stay(bounds):
    frame = Inline(UselessStridedSliceEraser, ONE)
    frame.keeps(f"y = Slice(x, {bounds})", "it may not take everything in order")


def test_slices_are_shared_if_their_clamped_bounds_agree():
    frame = Inline(SharedStridedSliceEraser, ONE)
    frame.rewrites(
        "a = Slice(x, [2], [8], [1])  b = Slice(x, [-6], [END], [-1])  y = Add(a, b)",
        "a = Slice(x, [2], [END], [1])  y = Add(a, a)",
    )
    Inline(SharedStridedSliceEraser, TWO).keeps(
        "y = Slice(x, [1], [8], [0])  z = Slice(x, [1], [END], [0])", "no other Slice is equal"
    )


def test_disjoint_slices_become_a_split():
    Inline(GroupedStridedSliceOptimizer, TWO).rewrites(
        "y = Slice(x, [5], [END], [1])  z = Slice(x, [0], [2], [-1])",
        "z, gap, y = Split<axis=1>(x, [2,3,3])",
    )


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("[0], [5], [1]", "[4], [8], [1]", "no disjoint Slices with step 1"),
        ("[0], [4], [1]", "[4], [8], [1], [2]", "no disjoint Slices with step 1"),
        ("[0], [1], [0]", "[1], [END], [0]", "no Slices of data along one static axis"),
        ("[0], [1], [1]", "[7], [8], [1]", "a Split would mostly copy gaps"),
    ],
)
def test_slices_that_are_no_split(first, second, reason):
    frame = Inline(GroupedStridedSliceOptimizer, TWO)
    frame.keeps(f"y = Slice(x, {first})  z = Slice(x, {second})", reason)


def test_all_three_cases_end_as_one_split():
    Inline(StridedSliceOptimization, ONE).rewrites(
        """a = Slice(x, [0], [4], [1])  all = Slice(x, [0], [END])  b = Slice(all, [4], [8], [1])
        c = Slice(x, [-4], [END], [1])  y = Sum(a, b, c)""",
        "a, b = Split<axis=1>(x, [4,4])  y = Sum(a, b, b)",
    )


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("[1], [END], [0]", "[2], [5], [1]", "[1,2], [END,5], [0,1]"),
        ("[2], [8], [1]", "[1], [-1], [-1]", "[3], [7], [1]"),
        ("[-1], [-END], [1], [-1]", "[1], [END], [1], [2]", "[6], [-END], [1], [-2]"),
        ("[0], [END], [0], [2]", "[1], [4], [0]", "[2], [8], [0], [2]"),
        ("[1], [END], [0]", "[1], [END], [0]", "[2], [END], [0]"),
    ],
)
def test_slices_merge(first, second, merged):
    Inline(merge_slices, ONE).rewrites(
        f"a = Slice(x, {first})  y = Slice(a, {second})", f"y = Slice(x, {merged})"
    )


def test_slices_that_do_not_merge():
    frame = Inline(merge_slices, ONE)
    frame.keeps(
        "a = Slice(x, [0], [4])  y = Slice(a, [-1], [END])",
        "a bound may count from the end of a dynamic axis",
    )
    size = "n = Shape<end=1>(x)  a = Slice(x, [1], [END])  "
    frame.keeps(size + "y = Slice(a, [0], n, [1])", "a bound is not constant")
    frame.keeps(
        "n = ArgMax(x)  e = ReduceMax<keepdims=0>(n, [0])  z = Sub(e, e)  s = Slice(z, [0], [1])"
        "a = Slice(x, s, [END])  y = Slice(a, [1], [2], [1])",
        "the bounds are unknown",
    )


def test_a_squeezed_slice_is_a_gather():
    frame = Inline(slice_squeeze, "(float[N,8] x) => (float[?] y)")
    frame.rewrites(
        "s = Slice(x, [-2], [-1], [1])  y = Squeeze(s, [1])", "y = Gather<axis=1>(x, #6)"
    )
    frame.rewrites("s = Slice(x, [-1], [END])  y = Squeeze(s, [0])", "y = Gather<axis=0>(x, #-1)")
    frame.keeps(
        "s = Slice(x, [1], [3], [1])  y = Reshape(s, [-1])", "not exactly that axis is dropped"
    )
    frame.keeps("s = Slice(x, [-99], [1])  y = Squeeze(s, [0])", "the index may be out of range")
    frame.keeps(
        "s = Slice(x, [0,0], [1,2])  y = Squeeze(s, [0])", "not a constant place on one axis"
    )


def test_a_reversal_moves_into_the_order_of_the_outputs():
    flip = "f = Slice(x, [-1], [-END], [1], [-1])  "
    frame = Inline(split_reversal, TWO.replace("N,8", "2,2"))
    frame.rewrites(flip + "y, z = Split<axis=1>(f, [1,1])", "z, y = Split<axis=1>(x, [1,1])")
    frame.keeps(flip + "y, z = Split<axis=0>(f, [1,1])", "not split into the reversed elements")
    Inline(split_reversal, TWO).keeps(
        flip + "y, z = Split<axis=1>(f, [4,4])",
        "not a reversal of as many elements as there are outputs",
    )


@pytest.mark.parametrize("end", ["END", "2147483647"])
def test_a_backward_slice_ends_at_the_front(end):
    frame = Inline(backward_slice_end, ONE)
    frame.rewrites(
        f"y = Slice(x, [1,2], [END,{end}], [0,1], [1,-1])",
        "y = Slice(x, [1,2], [END,-END], [0,1], [1,-1])",
    )
    frame.keeps(
        f"y = Slice(x, [2], [{end}], [1], [2])", "no backward Slice ends at the largest integer"
    )
