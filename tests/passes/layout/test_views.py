import numpy as np
import pytest

from graphmill.passes.layout.views import merge_views
from graphmill.testing import assert_rewrites, assert_unchanged


def graph(body, rank, x="float[N,S,6] x", **lists):
    constants = ", ".join(
        f"int64[{len(items)}] {name} = {{{', '.join(map(str, items))}}}"
        for name, items in lists.items()
    )
    listed = f"<{constants}>" if constants else ""
    return f"g ({x}) => (float[{','.join('?' * rank)}] y) {listed} {{ {body} y = Relu(v) }}"


def test_the_last_reshape_decides():
    assert_rewrites(
        merge_views,
        before=graph("a = Flatten(x) v = Reshape(a, t)", 2, t=[-1, 3]),
        after=graph("v = Reshape(x, t)", 2, t=[-1, 3]),
    )


def test_a_zero_is_resolved_against_the_old_input():
    assert_rewrites(
        merge_views,
        before=graph("a = Reshape(x, s) v = Reshape(a, t)", 3, s=[-1, 3], t=[0, 1, 3]),
        after=graph("v = Reshape(x, t)", 3, t=[-1, 1, 3]),
    )


def test_a_zero_that_copies_the_same_size_stays():
    assert_rewrites(
        merge_views,
        before=graph("a = Reshape(x, s) v = Reshape(a, t)", 4, s=[0, 0, 2, 3], t=[0, 0, 3, 2]),
        after=graph("v = Reshape(x, t)", 4, t=[0, 0, 3, 2]),
    )


def test_unsqueezes_join():
    assert_rewrites(
        merge_views,
        before=graph("a = Unsqueeze(x, i) v = Unsqueeze(a, j)", 5, i=[0], j=[2]),
        after=graph("v = Unsqueeze(x, i)", 5, i=[0, 2]),
    )


def test_squeezes_join_as_attributes():
    x = "float[1,N,1,S] x"
    assert_rewrites(
        merge_views,
        before=graph("a = Squeeze<axes = [0]>(x) v = Squeeze<axes = [1]>(a)", 2, x),
        after=graph("v = Squeeze<axes = [0, 2]>(x)", 2, x),
        opset=11,
    )


@pytest.mark.parametrize(
    "body", ["a = Unsqueeze(x, i) v = Squeeze(a, i)", "a = Reshape(x, s) v = Reshape(a, t)"]
)
def test_inverse_views_cancel(body):
    assert_rewrites(
        merge_views,
        before=graph(body, 3, i=[1], s=[0, 0, 2, 3], t=[0, 0, 6]),
        after="g (float[N,S,6] x) => (float[?,?,?] y) { y = Relu(x) }",
    )


def test_two_sizes_that_move_stay():
    text = graph("a = Reshape(x, s) v = Unsqueeze(a, i)", 5, s=[0, 0, 2, 3], i=[0])
    assert_unchanged(merge_views, text, because="no constant target gives this shape")


def test_squeeze_without_axes_on_dynamic_sizes_stays():
    text = graph("a = Unsqueeze(x, i) v = Squeeze(a)", 3, i=[0])
    sample = {"x": np.ones((2, 3, 6), np.float32)}
    assert_unchanged(merge_views, text, because="rank is unknown", samples=[sample])
