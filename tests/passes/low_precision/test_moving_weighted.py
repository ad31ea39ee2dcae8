"""Decomposition, and getting products ready for integer kernels."""

import pytest
from dequantized_text import DQ, graph_of, moved, reasons

from graphmill.passes import MoveDequantization
from graphmill.passes.low_precision.moving.weighted import (
    dequantize_inside_body,
    group_scales_into_weights,
)
from graphmill.passes.low_precision.toolkit.dequantization import get_dequantization

WEIGHTS = """int8[4,4,1,1] k, int8[4,2,1,1] half, int8[4,1,1,1] depthwise, int8[4,4] w,
    float[4] sw = {0.01, 0.02, 0.03, 0.04}, float[4] pairs = {0.1, 0.1, 0.3, 0.3}, bool yes = {1}"""
CONV = "v = DequantizeLinear<axis = 0>(k, sw)"


def in_a_body(product):
    return f"""y = If(yes) <
        then_branch = a () => (float[?,?,?,?] p) {{ p = {product} }},
        else_branch = b () => (float[?,?,?,?] r) {{ r = Erf(x) }}>"""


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
        (f"x = DequantizeLinear(q, ss)  {CONV}", "the scales differ within a group"),
        (f"{DQ['axis']}  {CONV}", "the parameters are not per tensor"),
        (
            f"{DQ['axis']}  v = DequantizeLinear<axis = 1>(k, sw)",
            "the weights' parameters are not per output channel",
        ),
        (f"{DQ['axis']}  v = DequantizeLinear(q, s)", "the weights are not constant"),
    ],
)
def test_scales_that_stay_on_the_input(nodes, reason):
    assert reason in reasons(MoveDequantization, graph_of(f"{nodes}  y = Conv(x, v)", 4, WEIGHTS))


@pytest.mark.parametrize(
    ("levels", "reason"),
    [
        ("c = Cast<to = 1>(q)  d = Sub(c, odd)", "a zero point is no integer of its type"),
        (
            "i = Cast<to = 5>(q)  d = Cast<to = 1>(i)",
            "integer kernels take 8 bits and give float32",
        ),
    ],
)
def test_a_body_gets_no_copy_of_what_no_kernel_takes(levels, reason):
    nodes = f"{levels}  x = Mul(d, s)  {CONV}  {in_a_body('Conv(x, v)')}"
    assert reason in reasons(MoveDequantization, graph_of(nodes, 4, WEIGHTS))


def test_a_product_in_a_body_gets_its_own_weights():
    nodes = f"{DQ['tensor']}  v = DequantizeLinear<axis = 1>(w, sw)  {in_a_body('MatMul(x, v)')}"
    model = moved(dequantize_inside_body, nodes, 4, WEIGHTS, exact=True)
    matmul = next(node for node in model.walk() if node.op == "MatMul")
    weights = matmul.inputs[1].producer
    assert {value.graph for value in [*matmul.inputs, *weights.inputs]} == {matmul.graph}
