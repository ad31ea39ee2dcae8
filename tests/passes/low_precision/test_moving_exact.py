"""The moves in which an operator runs on the integers."""

import numpy as np
import pytest
from dequantized_text import (
    DQ,
    PARAMETERS,
    graph_of,
    levels,
    moved,
    outputs_of,
    reasons,
    run_passes,
)
from graph_text import Frame

from graphmill.passes import MoveDequantization
from graphmill.passes.low_precision.moving.layout import (
    measure_integers,
    move_through_blocks,
    move_through_concat,
    move_through_copies,
    move_through_gather,
    move_through_nearest_resize,
    move_through_pad,
    move_through_rearrangement,
)
from graphmill.passes.low_precision.moving.monotone import (
    factor_into_scale,
    move_through_clip,
    move_through_extremum,
    move_through_max_pool,
)

ANY_AXIS = [
    (move_through_rearrangement, "Transpose<perm = [0, 2, 3, 1]>(x)", 4),
    (move_through_rearrangement, "Reshape(x, rows)", 3),
    (move_through_rearrangement, "Flatten(x)", 2),
    (move_through_rearrangement, "Unsqueeze(x, one)", 5),
    (move_through_rearrangement, "Slice(x, one, three, one)", 4),
    (move_through_rearrangement, "Slice(x, one, three, three)", 4),
    (move_through_copies, "Expand(x, wide)", 5),
    (move_through_copies, "Tile(x, twice)", 4),
    (move_through_nearest_resize, "Resize(x, , double)", 4),
    (move_through_pad, 'Pad<mode = "edge">(x, border)', 4),
    (move_through_gather, "Gather<axis = 1>(x, picks)", 5),
    (move_through_gather, "Gather<axis = 0>(x, picks)", 5),
    (move_through_gather, "Gather<axis = -1>(x, picks)", 5),
    (move_through_concat, "Concat<axis = 1>(x, x)", 4),
    (move_through_concat, "Concat<axis = 2>(x, x)", 4),
    (move_through_max_pool, "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", 4),
    (move_through_max_pool, "GlobalMaxPool(x)", 4),
    (move_through_extremum, "ReduceMax<keepdims = 0>(x, zero)", 3),
    (move_through_extremum, "ReduceMin(x, three)", 4),
]
PER_TENSOR = [
    (move_through_blocks, "DepthToSpace<blocksize = 2>(x)", 4),
    (move_through_blocks, "SpaceToDepth<blocksize = 2>(x)", 4),
    (move_through_pad, "Pad(x, border)", 4),
    (move_through_pad, "Pad(x, border, two)", 4),
    (move_through_clip, "Relu(x)", 4),
    (move_through_clip, "Clip(x, , two)", 4),
]
CASES = [(*case, view) for case in ANY_AXIS for view in DQ] + [(*c, "tensor") for c in PER_TENSOR]


@pytest.mark.parametrize(("rule", "node", "rank", "view"), CASES)
def test_the_operator_runs_on_integers_with_equal_results(rule, node, rank, view):
    model = moved(rule, f"{DQ[view]}  y = {node}", rank, exact=True)
    first = model.nodes()[0]
    assert first.inputs[0] is model.inputs[0]
    assert first.output.dtype.is_integer


@pytest.mark.parametrize("view", DQ)
def test_each_output_of_a_split_gets_its_parameters(view):
    nodes = "a, b = Split<axis = 1, num_outputs = 2>(x)  y = Max(a, b)"
    model = moved(move_through_rearrangement, f"{DQ[view]}  {nodes}", 4, exact=True)
    assert model.nodes()[0].op == "Split"


def test_a_view_per_axis_is_written_out_so_that_no_kernel_takes_it():
    model = moved(move_through_rearrangement, f"{DQ['axis']}  y = Transpose(x)", 4, exact=True)
    assert [node.op for node in model.nodes()] == ["Transpose", "Cast", "Sub", "Mul"]


def frame(rule, rank=4, **options):
    signature = f"(uint8[2,4,4,4] q, float b) => (float[{','.join('?' * rank)}] y)"
    samples = [{"q": levels(), "b": np.ones((), np.float32)}]
    return Frame(rule, signature, PARAMETERS, samples=samples, **options)


MIXES = "the operator mixes the quantized axis"
NEGATIVE = "x = DequantizeLinear(q, minus, z)"
QUANTIZED = "i = QuantizeLinear(b, s)  x = DequantizeLinear(i, s)"


@pytest.mark.parametrize(
    ("rule", "nodes", "reason"),
    [
        (move_through_rearrangement, f"{DQ['axis']}  y = Reshape(x, torn)", MIXES),
        (move_through_copies, f"{DQ['axis']}  y = Tile(x, deeper)", MIXES),
        (move_through_extremum, f"{DQ['axis']}  y = ReduceMax(x, one)", MIXES),
        (move_through_pad, f"{DQ['axis']}  y = Pad(x, channels)", MIXES),
        (move_through_nearest_resize, f"{DQ['axis']}  y = Resize(x, , thicker)", MIXES),
        (
            move_through_nearest_resize,
            f"{DQ['tensor']}  y = Resize<coordinate_transformation_mode = "
            '"tf_crop_and_resize">(x, box, double)',
            "it may extrapolate",
        ),
        (
            move_through_blocks,
            f"{DQ['axis']}  y = DepthToSpace<blocksize = 2>(x)",
            "the parameters are not per tensor",
        ),
        (
            move_through_pad,
            f"{DQ['tensor']}  y = Pad(x, border, odd)",
            "the padding is not one of the levels",
        ),
        (
            move_through_pad,
            f"{DQ['axis']}  y = Pad(x, border)",
            "the padding is not one of the levels",
        ),
        (move_through_max_pool, f"{NEGATIVE}  y = GlobalMaxPool(x)", "a scale is not positive"),
        (
            move_through_clip,
            f"{DQ['tensor']}  y = Clip(x, odd)",
            "a bound is not one of the levels",
        ),
        (move_through_clip, f"{DQ['tensor']}  y = Clip(x, b)", "the bounds are not constant"),
        (
            factor_into_scale,
            f"{DQ['tensor']}  y = Mul(x, minus)",
            "the factor is no positive scalar",
        ),
        (
            move_through_concat,
            f"{DQ['tensor']}  r = Erf(x)  y = Concat<axis = 1>(x, r)",
            "an input is not quantized",
        ),
        (
            move_through_concat,
            f"{DQ['tensor']}  i = Cast<to = 3>(q)  r = DequantizeLinear(i, s)"
            "  y = Concat<axis = 1>(x, r)",
            "the integer types differ",
        ),
        (
            move_through_concat,
            f"{DQ['axis']}  r = DequantizeLinear(q, s)  y = Concat<axis = 2>(x, r)",
            "the parameters cannot be joined along its axis",
        ),
        (
            move_through_concat,
            f"{DQ['tensor']}  r = DequantizeLinear(q, s)  c = Concat<axis = 1>(x, r)"
            "  y = MatMul(c, c1)",
            "what follows needs one scale",
        ),
    ],
)
def test_near_misses(rule, nodes, reason):
    frame(rule).keeps(nodes, reason)


def test_a_concat_of_different_parameters_joins_them():
    nodes = f"{DQ['tensor']}  r = DequantizeLinear(q, odd)  y = Concat<axis = 1>(x, r)"
    assert moved(move_through_concat, nodes, 4, exact=True).nodes()[0].op == "Concat"


def test_a_relu_that_the_type_implies_goes():
    frame(move_through_clip).rewrites(
        "x = DequantizeLinear(q, s)  y = Relu(x)", "y = DequantizeLinear(q, s)"
    )


@pytest.mark.parametrize(
    ("rule", "node"), [(move_through_clip, "Relu(x)"), (factor_into_scale, "Mul(x, two)")]
)
def test_two_pairs_stay_apart(rule, node):
    nodes = f"{QUANTIZED}  r = {node}  j = QuantizeLinear(r, odd)  y = DequantizeLinear(j, odd)"
    assert reasons(rule, frame(rule, 0).text(nodes)) == {"two quantizers would meet"}


@pytest.mark.parametrize("node", ["Mul(two, x)", "Div(x, odd)"])
def test_a_positive_scalar_goes_into_the_scale(node):
    model = moved(factor_into_scale, f"{DQ['tensor']}  y = {node}", 4)
    assert [node.op for node in model.nodes()] == ["DequantizeLinear"]


def test_shape_reads_the_integers():
    Frame(measure_integers, "(uint8[N,4] q) => (int64[2] y)", "float s = {2}").rewrites(
        "x = DequantizeLinear(q, s)  y = Shape(x)", "y = Shape(q)"
    )


def test_a_table_is_expanded_only_in_the_rows_in_use():
    text = """g (int64[2,2] i) => (float[2,2,2] y)
        <int8[3,2] t = {1, -2, 3, -4, 5, -6}, float[3] s = {0.1, 0.2, 0.3}, int8[3] z = {0, 1, 2}> {
            x = DequantizeLinear<axis = 0>(t, s, z)  y = Gather(x, i)
        }"""
    model, _ = run_passes(text, move_through_gather)
    feeds = {"i": np.array([[2, 0], [-1, 1]])}
    assert np.array_equal(outputs_of(model, feeds), outputs_of(text, feeds))
    assert model.nodes()[0].output.dtype.is_integer


def test_other_consumers_keep_the_view():
    nodes = f"{DQ['tensor']}  t = Transpose<perm = [0, 1, 3, 2]>(x)  y = Max(t, x)"
    model = moved(MoveDequantization, nodes, 4, exact=True)
    assert [node.op for node in model.nodes()].count("DequantizeLinear") == 2


def test_blocks_do_not_move():
    text = """g (uint8[4,2] q) => (float[2,4] y) <float[2,2] s> {
        x = DequantizeLinear<axis = 0, block_size = 2>(q, s)  y = Transpose(x) }"""
    assert reasons(MoveDequantization, text, opset=21) == {
        "the integers are in blocks or have 4 bits"
    }


def test_an_old_opset_has_no_integer_pool():
    text = frame(None).text(f"{DQ['tensor']}  y = MaxPool<kernel_shape = [2, 2]>(x)")
    assert reasons(MoveDequantization, text, opset=11) == {
        "the runtime has no kernel for this type"
    }


def test_a_protected_node_reads_floats():
    def protect(model):
        model.nodes()[-1].marks["keep_precision"] = True

    text = frame(None).text(f"{DQ['tensor']}  y = Transpose(x)")
    assert reasons(MoveDequantization, text, prepare=protect) == {"the operator must read floats"}


def test_unknown_ranks():
    pool = frame(None).text(f"{DQ['tensor']}  y = GlobalMaxPool(x)").replace("[2,4,4,4]", "[]")
    assert reasons(MoveDequantization, pool) == {"rank is unknown"}
    gather = frame(None).text(f"{DQ['axis']}  y = Gather(x, b)").replace("float b", "int64[] b")
    assert reasons(MoveDequantization, gather) == {"the rank of the indices is unknown"}


def test_the_largest_of_what_may_be_nothing_stays():
    text = graph_of(f"{DQ['tensor']}  y = ReduceMax(x, zero)").replace("uint8[2,", "uint8[N,")
    assert reasons(move_through_extremum, text) == {"there may be nothing to reduce"}


def test_a_product_of_integers_is_no_dequantization():
    Frame(measure_integers, "(uint8[N,4] q) => (int64[2] y)", "uint8 s = {2}").keeps(
        "x = Mul(q, s)  y = Shape(x)"
    )
