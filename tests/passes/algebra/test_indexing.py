import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.algebra.indexing import eliminate_gather, eliminate_scatter

COUNTING = "int64 zero = {0}, int64 one = {1}, int64 minus = {-1}, int64[1] last = {1}"
LENGTH = "s = Shape(x) n = Gather(s, zero)"

GATHER = Frame(
    eliminate_gather,
    "(float[N,3] x) => (float[?,?] y)",
    f"""{COUNTING}, int64[3] all = {{0, 1, 2}}, int32[3] back = {{-3, 1, -1}},
        int64[3] mixed = {{0, 2, 1}}, int64[2] some = {{0, 1}}""",
)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather<axis = 1>(x, all)",
        "y = Gather<axis = -1>(x, back)",
        f"{LENGTH} r = Range(zero, n, one) y = Gather(x, r)",
    ],
)
def test_gather_of_everything_goes(nodes):
    GATHER.rewrites(nodes, "y = Identity(x)")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Gather<axis = 1>(x, some)", "the indices may not cover the axis"),
        ("y = Gather(x, some)", "the indices may not cover the axis"),
        ("y = Gather<axis = 1>(x, mixed)", "the indices may not be in order"),
        (
            f"{LENGTH} k = Neg(n) r = Range(zero, k, minus) y = Gather(x, r)",
            "the indices may not be in order",
        ),
    ],
)
def test_gather_stays(nodes, reason):
    GATHER.keeps(nodes, because=reason)


def test_gather_that_adds_an_axis_stays():
    frame = Frame(eliminate_gather, "(float[2] x) => (float[1,2] y)", "int64[1,2] i = {0, 1}")
    frame.keeps("y = Gather(x, i)", because="the indices may not cover the axis")


def test_long_gather_goes():
    constants = f"int64[100] i = {{{', '.join(map(str, range(100)))}}}"
    frame = Frame(eliminate_gather, "(float[100] x) => (float[100] y)", constants)
    frame.rewrites("y = Gather(x, i)", "y = Identity(x)")


def scatter(size=2):
    return Frame(
        eliminate_scatter,
        f"(float[{size},3] x) => (float[{size},3] y)",
        f"""{COUNTING}, int64[2,1] all = {{0, 1}}, int64[2,1] mixed = {{1, 0}},
            int64[1,1] first = {{0}}, float[1,3] row, int64[0,1] none = {{}},
            float[0,3] nothing = {{}}""",
    )


def test_scatter_over_everything_gives_the_updates():
    scatter().rewrites("u = Neg(x) y = ScatterND(x, all, u)", "y = Neg(x)")


def test_scatter_over_a_range_gives_the_updates():
    frame = scatter("N")
    frame.options["samples"] = [{"x": np.ones((size, 3), np.float32)} for size in (0, 1, 4)]
    indices = f"{LENGTH} r = Range(zero, n, one) i = Unsqueeze(r, last)"
    frame.rewrites(f"{indices} u = Neg(x) y = ScatterND(x, i, u)", "y = Neg(x)")


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatter_of_nothing_gives_the_data(reduction):
    before = f'y = ScatterND<reduction = "{reduction}">(x, none, nothing)'
    scatter().rewrites(before, "y = Identity(x)")


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ('ScatterND<reduction = "add">(x, all, x)', "the updates are combined with the data"),
        ("ScatterND(x, first, row)", "the indices may not cover the axis"),
        ("ScatterND(x, mixed, x)", "the indices may not be in order"),
    ],
)
def test_scatter_stays(node, reason):
    scatter().keeps(f"y = {node}", because=reason)
