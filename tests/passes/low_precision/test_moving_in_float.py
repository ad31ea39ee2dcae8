"""The moves in which an operator runs on the integers cast to float."""

import pytest
from dequantized_text import DQ, graph_of, moved, reasons

from graphmill.passes import MoveDequantization
from graphmill.passes.low_precision.moving.in_float.arithmetic import (
    batchnorm_into_dequantization,
    constant_into_dequantization,
    merge_scales,
    move_through_float_clip,
    move_through_leaky_relu,
    move_through_product,
    move_through_sum,
)
from graphmill.passes.low_precision.moving.in_float.linear import (
    move_through_average_pool,
    move_through_conv_transpose,
    move_through_interpolation,
    move_through_reduction,
)
from graphmill.passes.low_precision.moving.in_float.norms import normalize_levels

MORE = """float[4,1,1] c = {1.5, -2, 0.3, 7}, float[4] row = {1, 2, 3, 4}, float[4] b,
    float[4] gaps = {1, 0, 1, 1}, int8[4,2,2,2] k, float[2] sw = {0.01, 0.03},
    int8[2] zw = {3, -1}, float nil = {0}, float[3,1,1,1,1] larger"""
TENSOR, AXIS, PLAIN = DQ["tensor"], DQ["axis"], "x = DequantizeLinear(q, ss)"
OTHER = "t = Transpose<perm = [0, 1, 3, 2]>(q)  r = DequantizeLinear(t, odd"
PADDED = "kernel_shape = [3, 3], pads = [1, 1, 1, 1]"

CASES = [
    *(
        (constant_into_dequantization, view, node)
        for view in (TENSOR, AXIS)
        for node in ("Add(c, x)", "Sub(x, c)", "Sub(c, x)", "Mul(x, c)", "Div(x, minus)")
    ),
    (batchnorm_into_dequantization, TENSOR, "BatchNormalization(x, row, b, gaps, ss)"),
    (move_through_sum, f"{AXIS}  {OTHER}, z)", "Add(x, r)"),
    (move_through_sum, f"{TENSOR}  {OTHER}, z)", "Sub(x, r)"),
    (move_through_sum, TENSOR, "Add(x, x)"),
    (move_through_product, f"{AXIS}  {OTHER})", "Mul(r, x)"),
    (move_through_leaky_relu, "i = Cast<to = 3>(q)  x = DequantizeLinear(i, ss)", "LeakyRelu(x)"),
    (move_through_leaky_relu, "i = Cast<to = 3>(q)  x = DequantizeLinear(i, s)", "PRelu(x, c)"),
    (move_through_float_clip, TENSOR, "Clip(x, odd)"),
    (move_through_average_pool, AXIS, f"AveragePool<{PADDED}>(x)"),
    (move_through_average_pool, AXIS, f"AveragePool<{PADDED}, count_include_pad = 1>(x)"),
    (move_through_average_pool, TENSOR, "GlobalAveragePool(x)"),
    (move_through_reduction, AXIS, "ReduceMean(x, three)"),
    (move_through_reduction, AXIS, "ReduceSum(x, zero)"),
    (move_through_reduction, TENSOR, "ReduceSum(x)"),
    (move_through_interpolation, AXIS, 'Resize<mode = "linear">(x, , double)'),
    (move_through_interpolation, TENSOR, 'Resize<mode = "cubic">(x, , double)'),
    (
        move_through_conv_transpose,
        f"{TENSOR}  v = DequantizeLinear(k, sw, zw)",
        "ConvTranspose<group = 2, strides = [2, 2]>(x, v, b)",
    ),
    (normalize_levels, TENSOR, "LayerNormalization<epsilon = 30.0>(x, row, b)"),
    (normalize_levels, TENSOR, "InstanceNormalization<epsilon = 30.0>(x, row, b)"),
    (normalize_levels, TENSOR, "LpNormalization(x)"),
    (
        merge_scales,
        "x = Cast<to = 1>(q)  e = Transpose<perm = [0, 1, 3, 2]>(x)  r = Mul(e, c)",
        "Mul(r, odd)",
    ),
]


@pytest.mark.parametrize(("rule", "before", "node"), CASES)
def test_the_results_stay(rule, before, node):
    moved(rule, f"{before}  y = {node}", 4, MORE)


def test_all_of_them_together_come_to_an_end():
    nodes = f"""{TENSOR}  a = Add(x, c)  r = Relu(a)  e = Mul(a, c)  f = Add(e, x)
        g = Mul(f, odd)  p = AveragePool<{PADDED}>(e)  y = Sum(r, g, p)"""
    moved(MoveDequantization, nodes, 4, MORE, float_moves=True)


def test_the_factors_of_a_float_graph_stay():
    text = "g (float[2] x) => (float[2] y) <float a, float b> { r = Mul(x, a)  y = Mul(r, b) }"
    assert not reasons(MoveDequantization, text, float_moves=True)


def test_they_need_asking_for():
    assert not reasons(MoveDequantization, graph_of(f"{TENSOR}  y = GlobalAveragePool(x)"))


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (
            f"{TENSOR}  a = Add(x, x)  j = QuantizeLinear(a, s)  y = DequantizeLinear(j, s)",
            "the runtime has an integer kernel for it",
        ),
        (f"{AXIS}  y = Mul(x, row)", "the parameters would vary along two axes"),
        (f"{TENSOR}  y = Add(x, larger)", "the operand is no constant that fits into the data"),
        ("x = DequantizeLinear(q, gaps)  y = Add(x, c)", "a scale is zero"),
        ("x = DequantizeLinear(q, nil)  y = Add(x, x)", "a scale is zero"),
        (
            f"""{TENSOR}  v = DequantizeLinear(k, sw)  a = Abs(b)
            y = ConvTranspose<group = 2>(x, v, a)""",
            "the bias is no constant per channel",
        ),
        (f"{TENSOR}  y = Mul(x, x)", "the zero point is not 0"),
        (f"{TENSOR}  y = LeakyRelu(x)", "the zero point is not 0"),
        (f"{PLAIN}  y = LpNormalization(x)", "the parameters are not per tensor"),
        (f"{AXIS}  y = ReduceMean(x, one)", "the operator mixes the quantized axis"),
        (
            f"{TENSOR}  y, u, v = BatchNormalization<training_mode = 1>(x, row, b, b, ss)",
            "training mode",
        ),
    ],
)
def test_near_misses(nodes, reason):
    assert reason in reasons(MoveDequantization, graph_of(nodes, 4, MORE), float_moves=True)


def test_a_sum_of_a_dynamic_count_stays():
    text = graph_of(f"{TENSOR}  y = ReduceSum(x, zero)").replace("uint8[2,", "uint8[N,")
    assert reasons(move_through_reduction, text) == {"the number of terms is not static"}


def test_float16_would_overflow():
    text = """g (uint8[2,999] q) => (float16[1,1] y) <float16 s = {11264}> {
        x = DequantizeLinear(q, s)  y = ReduceSum(x) }"""
    assert reasons(move_through_reduction, text, opset=19) == {"sums of levels need float32"}


def test_a_mean_of_what_may_be_nothing_stays():
    text = graph_of(f"{TENSOR}  y = ReduceMean(x, zero)").replace("uint8[2,", "uint8[N,")
    assert reasons(move_through_reduction, text) == {"there may be nothing to reduce"}
