from graph_text import Frame

from graphmill.passes.shapes.reading import (
    gather_unsqueeze,
    gather_unsqueeze_inverse,
    shape_through,
    shape_through_transpose,
)
from graphmill.passes.shapes.sharing import SharedShapeOf, SharedSqueeze, merge_equal_squeezes

CONSTANTS = (
    "int64 i0 = {0}, int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v2 = {2}, "
    "int64[1] last = {-1}, float[3] c"
)


def frame(rule, outputs, inputs="float[N,3] x"):
    return Frame(rule, f"({inputs}) => ({outputs})", CONSTANTS)


def test_a_shape_is_taken_before_elementwise_nodes():
    frame(shape_through, "int64[1] y").rewrites(
        "a = Add(c, x) b = Cast<to=7>(a) y = Shape<end=1>(b)", "y = Shape<end=1>(x)"
    )


def test_a_shape_stays_after_a_broadcast():
    frame(shape_through, "int64[2] y", "float[N,1] x").keeps(
        "a = Add(c, x) y = Shape(a)", because="the operands broadcast"
    )


def test_a_shape_does_not_come_between_two_layers():
    frame(shape_through, "int64[1] y, float[N] r").keeps(
        "a = MatMul(x, c) r = Relu(a) y = Shape(r)", because="x would gain a user"
    )


def test_a_transpose_that_only_gives_a_shape_goes():
    frame(shape_through_transpose, "int64[1] y").rewrites(
        "t = Transpose(x) y = Shape<start=1>(t)", "s = Shape(x) y = Gather(s, v0)"
    )


def test_a_gather_keeps_its_axis():
    graphs = frame(gather_unsqueeze, "float[N,1] y")
    graphs.rewrites("g = Gather<axis=1>(x, i0) y = Unsqueeze(g, last)", "y = Gather<axis=1>(x, v0)")
    frame(gather_unsqueeze, "float[1,N] y").keeps(
        "g = Gather<axis=1>(x, i0) y = Unsqueeze(g, v0)",
        because="not a scalar index on the same axis",
    )


def test_a_gather_undoes_an_unsqueeze():
    graphs = frame(gather_unsqueeze_inverse, "float[?,?] y")
    graphs.rewrites("u = Unsqueeze(x, v0) g = Gather(u, i0) y = Neg(g)", "y = Neg(x)")
    graphs.keeps(
        "u = Unsqueeze(x, v1) y = Gather(u, i0)", because="not a scalar index on the same axis"
    )


def test_equal_shapes_are_read_once():
    graphs = frame(SharedShapeOf, "int64[?] y")
    graphs.rewrites(
        "s = Shape(x) r = Relu(x) t = Shape(r) y = Add(s, t)", "s = Shape(x) y = Add(s, s)"
    )
    graphs.keeps("s = Shape(x) t = Shape<end=1>(x) y = Add(s, t)")


def test_squeezes_merge_however_their_axes_are_written():
    frame(SharedSqueeze, "float[N,3] y", "float[N,3,1] x").rewrites(
        "a = Squeeze(x, last) b = Squeeze(x, v2) y = Add(a, b)", "a = Squeeze(x, v2) y = Add(a, a)"
    )
    graphs = frame(merge_equal_squeezes, "float[N,3,?] y")
    graphs.rewrites(
        "a = Unsqueeze(x, last) b = Unsqueeze(x, v2) y = Add(a, b)",
        "a = Unsqueeze(x, v2) y = Add(a, a)",
    )
    graphs.keeps(
        "a = Unsqueeze(x, last) b = Unsqueeze(x, v1) y = Add(a, b)",
        because="no sibling has these axes",
    )
