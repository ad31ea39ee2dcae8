import pytest
from graph_text import Frame
from single_pass import run_pass

from graphmill.passes.shapes.expands import (
    expand_elementwise,
    merge_expands,
    uniform_values,
    uniform_values_neutral,
    uniform_values_view,
)
from graphmill.testing import parse_model

CONSTANTS = (
    "float zero = {0}, float two = {2}, int64[2] wide = {1,3}, int64[3] deep = {2,1,1}, "
    "int64[3] both = {2,1,3}, int64[1] front = {0}, int64[1] one = {1}, float[2,1,1] pair"
)


def frame(rule, outputs="float[N,3] y", inputs="float[N,1] x, float[N,3] z"):
    return Frame(rule, f"({inputs}) => ({outputs})", CONSTANTS)


@pytest.mark.parametrize("widen", ["Expand", "Tile"])
def test_the_other_operand_supplies_the_shape(widen):
    frame(expand_elementwise).rewrites(f"e = {widen}(x, wide) y = Sub(z, e)", "y = Sub(z, x)")


def test_a_tile_of_a_longer_axis_is_no_expand():
    frame(expand_elementwise, "float[N,6] y", "float[N,2] x, float[N,6] z").keeps(
        "e = Tile(x, wide) y = Sub(z, e)"
    )


def test_an_expand_moves_past_a_constant():
    frame(expand_elementwise).rewrites(
        "e = Expand(x, wide) y = Mul(e, two)", "m = Mul(x, two) y = Expand(m, wide)"
    )


def test_of_two_expands_one_goes_and_one_moves():
    frame(expand_elementwise).rewrites(
        "e = Expand(x, wide) r = Relu(x) f = Expand(r, wide) y = Sub(e, f)",
        "e = Relu(x) f = Sub(x, e) y = Expand(f, wide)",
    )


@pytest.mark.parametrize(
    ("outputs", "nodes", "because"),
    [
        ("float[N,3] y", "y = Add(e, w)", "no other operand supplies the shape"),
        ("float[2,N,3] y", "y = Add(e, pair)", "no other operand supplies the shape"),
        ("float[N,3] y, float[N,3] e", "y = Neg(e)", "the expanded value has to stay"),
    ],
)
def test_an_expand_stays(outputs, nodes, because):
    graphs = frame(expand_elementwise, outputs, "float[N,1] x, float[N,1] w")
    graphs.keeps(f"e = Expand(x, wide) {nodes}", because=because)


def test_a_fill_becomes_a_scalar_operand():
    frame(uniform_values).rewrites(
        "s = Shape(z) f = ConstantOfShape(s) y = Max(z, f)", "y = Max(z, zero)"
    )


def test_a_fill_is_seen_through_views():
    frame(uniform_values, "float[1,N,3] y").rewrites(
        "s = Shape(z) f = Expand(two, s) g = Unsqueeze(f, front) u = Unsqueeze(z, front) "
        "y = Mul(u, g)",
        "u = Unsqueeze(z, front) y = Mul(u, two)",
    )


def test_arithmetic_on_a_fill_is_done_on_its_scalar():
    frame(uniform_values).rewrites(
        "s = Shape(z) f = ConstantOfShape(s) y = Sub(two, f)",
        "s = Shape(z) d = Sub(two, zero) y = Expand(d, s)",
    )


def test_a_fill_that_gives_the_shape_stays():
    frame(uniform_values).keeps(
        "s = Shape(z) f = ConstantOfShape(s) y = Add(x, f)",
        because="no other operand supplies the shape",
    )


def test_a_reshaped_fill_is_a_fill():
    target = "s = Shape(z) t = Concat<axis=0>(one, s)"
    frame(uniform_values_view, "float[1,N,3] y").rewrites(
        f"{target} f = ConstantOfShape(s) y = Reshape(f, t)", f"{target} y = Expand(zero, t)"
    )


def test_a_view_of_a_fill_stays_if_its_shape_would_cost_a_node():
    frame(uniform_values_view, "float[1,N,3] y").keeps(
        "s = Shape(z) f = ConstantOfShape(s) y = Unsqueeze(f, front)",
        because="no value holds the shape",
    )


def test_constant_targets_broadcast():
    frame(merge_expands, "float[2,N,3] y").rewrites(
        "e = Expand(x, wide) y = Expand(e, deep)", "y = Expand(x, both)"
    )


def test_the_last_target_covers_the_first():
    frame(merge_expands).rewrites(
        "s = Shape(z) f = ConstantOfShape(wide) y = Expand(f, s)",
        "s = Shape(z) y = Expand(zero, s)",
    )


@pytest.mark.parametrize("protected", [False, True])
def test_a_fill_that_must_not_fold_is_not_merged(protected):
    model = parse_model("""g (float[N,3] z) => (float[N,3] y) <int64[2] wide = {1,3}>
        { s = Shape(z)  f = ConstantOfShape(wide)  y = Expand(f, s) }""")
    if protected:
        model.nodes()[1].marks["no_fold"] = True
    run_pass(merge_expands, model)
    assert any(node.op == "ConstantOfShape" for node in model.nodes()) == protected


def test_two_dynamic_targets_stay():
    frame(merge_expands, "float[N,L] y", "float[N,1] x, float[L] z").keeps(
        "s = Shape(x) t = Shape(z) e = Expand(two, s) y = Expand(e, t)",
        because="each target gives a dynamic size",
    )


def test_adding_zeros_only_expands():
    graphs = frame(uniform_values_neutral)
    graphs.rewrites(
        "s = Shape(z) f = ConstantOfShape(s) y = Add(f, x)", "s = Shape(z) y = Expand(x, s)"
    )
    graphs.keeps(
        "s = Shape(z) f = ConstantOfShape(s) y = Mul(f, x)", because="the fill is not neutral"
    )


INTEGERS = (
    "int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64[1] v0 = {0}, int64[1] v1 = {1}, "
    "int64[1] last = {-1}, int64[1] end = {9223372036854775807}, bool yes = {1}, bool no = {0}"
)
COUNT = "n = Size(x) r = Range(i0, n, i1)"


def masks():
    return Frame(uniform_values, "(float[N] x) => (bool[?] y)", INTEGERS)


@pytest.mark.parametrize(
    ("test", "answer"),
    [("GreaterOrEqual(r, i0)", "yes"), ("Less(r, i0)", "no"), ("Greater(r, last)", "yes")],
)
def test_a_comparison_that_a_whole_range_passes_is_a_fill(test, answer):
    masks().rewrites(
        f"{COUNT} c = {test} b = IsNaN(x) y = Xor(b, c)", f"b = IsNaN(x) y = Xor(b, {answer})"
    )


@pytest.mark.parametrize("test", ["Greater(r, i0)", "LessOrEqual(r, i0)", "GreaterOrEqual(i0, r)"])
def test_a_comparison_that_divides_a_range_stays(test):
    masks().keeps(f"{COUNT} c = {test} b = IsNaN(x) y = Xor(b, c)")


def gaps(before_first):
    """Counts the places at which positions do not rise by 1."""
    return f"""{COUNT}
        first = Slice(r, v0, v1) before = Sub(first, {before_first}) all = Concat<axis=0>(before, r)
        s = Shape(x) later = Slice(all, v1, end) earlier = Slice(all, v0, s)
        step = Sub(later, earlier) even = Equal(step, i1) odd = Not(even) gap = Cast<to=7>(odd)
        count = CumSum(gap, i0) c = Cast<to=7>(x) y = Less(c, count)"""


def test_positions_from_a_range_have_no_gaps():
    masks().rewrites(gaps("i1"), "c = Cast<to=7>(x) y = Less(c, i0)")


def test_a_gap_before_the_first_position_stays():
    masks().keeps(gaps("i2"))


def test_an_expanded_fill_keeps_the_sizes_that_its_target_lacks():
    frame(uniform_values, "float[?,?] y", "float[N,1] x, float[M] z").keeps(
        "s = Shape(x) t = Shape(z) f = ConstantOfShape(s) e = Expand(f, t) y = Add(e, two)",
        "no value holds the shape",
    )


@pytest.mark.parametrize("operator", ["Max", "Min", "Sum", "Mean"])
def test_operators_that_do_not_broadcast_yet_keep_their_tile(operator):
    signature = "(float[2,1] x, float[2,3] z) => (float[2,3] y)"
    Frame(expand_elementwise, signature, CONSTANTS, opset=7).keeps(
        f"e = Tile(x, wide) y = {operator}(z, e)", "the operator cannot broadcast in this opset"
    )
