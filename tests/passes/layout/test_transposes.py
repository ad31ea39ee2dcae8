import pytest

from graphmill.passes.layout.transposes import merge_transposes
from graphmill.testing import assert_rewrites, assert_unchanged


def graph(body):
    return f"g (float[N,3,4] x) => (float[?,?,?] y) {{ {body} y = Relu(t) }}"


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("<perm = [1, 0, 2]>", "<perm = [0, 2, 1]>", "[1, 2, 0]"),
        ("", "<perm = [0, 2, 1]>", "[2, 0, 1]"),
        ("<perm = [0, 2, 1]>", "", "[1, 2, 0]"),
    ],
)
def test_transposes_compose(first, second, merged):
    assert_rewrites(
        merge_transposes,
        before=graph(f"a = Transpose{first}(x) t = Transpose{second}(a)"),
        after=graph(f"t = Transpose<perm = {merged}>(x)"),
    )


@pytest.mark.parametrize(
    ("first", "second"), [("", ""), ("<perm = [1, 2, 0]>", "<perm = [2, 0, 1]>")]
)
def test_inverse_transposes_cancel(first, second):
    assert_rewrites(
        merge_transposes,
        before=graph(f"a = Transpose{first}(x) t = Transpose{second}(a)"),
        after="g (float[N,3,4] x) => (float[?,?,?] y) { y = Relu(x) }",
    )


def test_transposes_around_another_node_stay():
    assert_unchanged(merge_transposes, graph("a = Transpose(x) b = Softmax(a) t = Transpose(b)"))
