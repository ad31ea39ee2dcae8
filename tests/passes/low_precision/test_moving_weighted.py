"""Decomposition, and getting products ready for integer kernels."""

import numpy as np
import pytest
from dequantized_text import DQ, graph_of, moved, reasons

from graphmill.ir import DType
from graphmill.passes import MoveDequantization
from graphmill.passes.low_precision.moving.weighted import (
    bias_to_int32,
    dequantize_inside_body,
    gemm_factors_into_scales,
    group_scales_into_weights,
    matmul_bias_to_int32,
)
from graphmill.passes.low_precision.toolkit.dequantization import get_dequantization

WEIGHTS = """int8[4,4,1,1] k, int8[4,2,1,1] half, int8[4,1,1,1] depthwise, int8[4,4] w,
    int8[4,64] t, float[4] sw = {0.01, 0.02, 0.03, 0.04}, float[4] pairs = {0.1, 0.1, 0.3, 0.3},
    float[4] b = {1.5, -2.25, 30, 0}, int32[4] ib = {100, -200, 300, 0}, float[2,4] matrix,
    float[4] huge = {1e10, 0, 0, 0}"""
CONV = "v = DequantizeLinear<axis = 0>(k, sw)"
GEMM = f"{DQ['tensor']}  v = DequantizeLinear<axis = 0>(t, sw)"
FLAT = f"f = Flatten(q)  {GEMM.replace('(q,', '(f,')}"
MATMUL = f"{DQ['tensor']}  v = DequantizeLinear<axis = 1>(w, sw)  p = MatMul(x, v)"
PRODUCT = np.float32(0.25) * np.float32([0.01, 0.02, 0.03, 0.04])


@pytest.mark.parametrize(
    ("rule", "nodes", "rank"),
    [
        (bias_to_int32, f"{DQ['tensor']}  {CONV}  y = Conv(x, v, b)", 4),
        (
            bias_to_int32,
            f"{DQ['tensor']}  {CONV}  d = DequantizeLinear(ib, odd)  y = Conv(x, v, d)",
            4,
        ),
        (bias_to_int32, f"{FLAT}  y = Gemm<transB = 1>(x, v, two)", 2),
        (matmul_bias_to_int32, f"{MATMUL}  y = Add(b, p)", 4),
    ],
)
def test_the_bias_becomes_int32_with_the_scale_of_the_product(rule, nodes, rank):
    model = moved(rule, nodes, rank, WEIGHTS, tolerance=2e-4)
    bias = get_dequantization(model.nodes()[-1].inputs[-1])
    assert bias.data.dtype is DType.INT32
    assert np.array_equal(bias.scale, PRODUCT)


def test_alpha_and_beta_fold_before_the_bias_is_rounded():
    nodes = f"{FLAT}  y = Gemm<transB = 1, alpha = 0.5, beta = 3.0>(x, v, b)"
    assert set(moved(gemm_factors_into_scales, nodes, 2, WEIGHTS).nodes()[-1].attrs) == {"transB"}
    model = moved(MoveDequantization, nodes, 2, WEIGHTS, tolerance=2e-4)
    assert np.array_equal(get_dequantization(model.nodes()[-1], 2).scale, PRODUCT / 2)


def test_a_bias_is_not_rounded_while_alpha_stands():
    nodes = f"{FLAT}  y = Gemm<transB = 1, alpha = 0.5>(x, v, b)"
    assert not reasons(bias_to_int32, graph_of(nodes, 2, WEIGHTS))


@pytest.mark.parametrize(
    ("scales", "weights", "group"), [("pairs", "half", 2), ("ss", "depthwise", 4)]
)
def test_the_scales_of_groups_go_into_the_weights(scales, weights, group):
    nodes = f"""x = DequantizeLinear(q, {scales})  v = DequantizeLinear<axis = 0>({weights}, sw)
        y = Conv<group = {group}>(x, v)"""
    model = moved(group_scales_into_weights, nodes, 4, WEIGHTS)
    assert get_dequantization(model.nodes()[-1]).scale == 1


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (
            f"{DQ['tensor']}  v = DequantizeLinear<axis = 1>(k, sw)  y = Conv(x, v, b)",
            "the weights' parameters are not per output channel",
        ),
        (f"{DQ['tensor']}  y = Conv(x, x, b)", "the weights are not constant"),
        (f"{DQ['tensor']}  {CONV}  y = Conv(x, v, huge)", "the sums could overflow int32"),
        (f"{DQ['axis']}  {CONV}  y = Conv(x, v, b)", "the parameters are not per tensor"),
        (
            f"x = DequantizeLinear(q, ss)  {CONV}  y = Conv(x, v)",
            "the scales differ within a group",
        ),
        (
            f"c = Cast<to = 1>(q)  d = Sub(c, odd)  x = Mul(d, s)  {CONV}  y = Conv(x, v, b)",
            "a zero point is no integer of its type",
        ),
        (
            f"i = Cast<to = 5>(q)  c = Cast<to = 1>(i)  x = Mul(c, s)  {CONV}  y = Conv(x, v, b)",
            "integer kernels take 8 bits and give float32",
        ),
        (f"{FLAT}  y = Gemm<transB = 1>(x, v, matrix)", "the bias is no constant per channel"),
    ],
)
def test_near_misses(nodes, reason):
    assert reason in reasons(MoveDequantization, graph_of(nodes, 4, WEIGHTS))


def test_a_product_in_a_body_gets_its_own_weights():
    nodes = f"""{DQ["tensor"]}  v = DequantizeLinear<axis = 1>(w, sw)  y = If(yes) <
        then_branch = a () => (float[2,4,4,4] p) {{ p = MatMul(x, v) }},
        else_branch = b () => (float[2,4,4,4] r) {{ r = Erf(x) }}>"""
    model = moved(dequantize_inside_body, nodes, 4, WEIGHTS + ", bool yes = {1}", exact=True)
    matmul = next(node for node in model.walk() if node.op == "MatMul")
    weights = matmul.inputs[1].producer
    assert {value.graph for value in [*matmul.inputs, *weights.inputs]} == {matmul.graph}
