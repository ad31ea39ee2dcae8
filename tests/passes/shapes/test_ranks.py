import pytest
from graph_text import Frame

from graphmill.passes.shapes.ranks import expand_elementwise_rank


def frame(x, z, y):
    signature = f"(float[{x}] x, float[{z}] z) => (float[{y}] y)"
    return Frame(expand_elementwise_rank, signature, "int64[1] front = {0}, int64[1] back = {-1}")


def test_broadcasting_supplies_a_leading_axis():
    frame("3", "N,3", "N,3").rewrites("u = Unsqueeze(x, front) y = Sub(u, z)", "y = Sub(x, z)")


def test_so_does_matmul_behind_a_transpose():
    frame("4,3", "N,2,3", "N,2,4").rewrites(
        "u = Unsqueeze(x, front) t = Transpose<perm=[0,2,1]>(u) y = MatMul(z, t)",
        "t = Transpose<perm=[1,0]>(x) y = MatMul(z, t)",
    )


@pytest.mark.parametrize(
    ("shapes", "nodes"),
    [
        (("3", "3", "1,3"), "u = Unsqueeze(x, front) y = Sub(u, z)"),
        (("3", "3,3", "3,3"), "u = Unsqueeze(x, back) y = Sub(u, z)"),
        (("3", "3,2", "1,2"), "u = Unsqueeze(x, front) y = MatMul(u, z)"),
        (("3", "3,3", "3,3"), "u = Unsqueeze(x, front) t = Transpose<perm=[1,0]>(u) y = Sub(t, z)"),
    ],
)
def test_axes_that_matter_stay(shapes, nodes):
    frame(*shapes).keeps(nodes, because="the new axes are needed")
