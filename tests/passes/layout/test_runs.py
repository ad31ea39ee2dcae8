import pytest
from graph_text import Frame
from layout_models import random_run, rewritten

from graphmill.passes.common import DataMovement
from graphmill.passes.layout.transposes import transpose_to_reshape, transpose_view_transpose


def frame(x, rank, rule=transpose_view_transpose, **lists):
    constants = ", ".join(
        f"int64[{len(items)}] {name} = {{{', '.join(map(str, items))}}}"
        for name, items in lists.items()
    )
    return Frame(rule, f"(float[{x}] x) => (float[{','.join('?' * rank)}] y)", constants)


def test_the_keys_of_attention_take_one_transpose():
    frame("N,5,3,4", 4, s=[-1, 5, 4], t=[-1, 3, 4, 5]).rewrites(
        "a = Transpose<perm=[0,2,1,3]>(x) b = Reshape(a, s)"
        " c = Transpose<perm=[0,2,1]>(b) y = Reshape(c, t)",
        "y = Transpose<perm=[0,2,3,1]>(x)",
    )


def test_computed_targets_go_with_their_reshapes():
    frame("N,3,S,4", 4, rest=[-1], four=[4]).rewrites(
        "n = Shape<end=2>(x) l = Shape<start=2, end=3>(x) r = Relu(x)"
        " s = Concat<axis=0>(rest, l, four) t = Concat<axis=0>(n, four, l)"
        " b = Reshape(r, s) c = Transpose<perm=[0,2,1]>(b) y = Reshape(c, t)",
        "r = Relu(x) y = Transpose<perm=[0,1,3,2]>(r)",
    )


def test_a_split_axis_is_split_first():
    frame("N,6,5", 4, s=[0, 5, 2, 3], t=[0, 2, 3, 5]).rewrites(
        "a = Transpose<perm=[0,2,1]>(x) b = Reshape(a, s) y = Transpose<perm=[0,2,1,3]>(b)",
        "b = Reshape(x, t) y = Transpose<perm=[0,1,3,2]>(b)",
    )


def test_transposes_cancel_across_a_view():
    frame("N,2,3,4", 3, s=[0, 12, 2], t=[0, 2, 12]).rewrites(
        "a = Transpose<perm=[0,2,3,1]>(x) b = Reshape(a, s) y = Transpose<perm=[0,2,1]>(b)",
        "y = Reshape(x, t)",
    )


def test_a_gather_from_one_element_is_a_view():
    g = Frame(
        transpose_view_transpose,
        "(float[N,1,S] x) => (float[N,S] y)",
        "int64 i = {0}, int64[1] one = {1}",
    )
    g.rewrites(
        "a = Transpose<perm=[2,1,0]>(x) b = Gather<axis=1>(a, i) y = Transpose(b)",
        "y = Squeeze(x, one)",
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Transpose(x) b = Reshape(a, s) y = Transpose(b)",
        "a = Transpose(x) y = Reshape(a, s)",
        "a = Transpose(x) b = Gather(a, i) y = Transpose(b)",
    ],
)
def test_what_is_no_single_permutation_or_already_one_stays(nodes):
    frame("2,3", 2, s=[2, 3], i=[0]).keeps(nodes, "no shorter form")


def test_a_transpose_of_ones_is_a_reshape():
    g = frame("N,5,1,1", 4, transpose_to_reshape, t=[0, 1, 1, 5])
    g.rewrites("y = Transpose<perm=[0,2,3,1]>(x)", "y = Reshape(x, t)")
    g.keeps("y = Transpose<perm=[1,2,3,0]>(x)", "elements move")


@pytest.mark.parametrize("seed", range(60))
def test_random_runs_keep_their_results(seed):
    net, outputs = random_run(seed)
    assert len(rewritten(net, outputs, DataMovement).nodes()) <= len(net.nodes)
