import pytest
from graph_text import Frame

from graphmill.passes.linear.chains import norm_affine
from graphmill.passes.linear.conv import add_conv, conv_add, conv_affine_across
from graphmill.passes.linear.matmul import gemm_add, gemm_add_input
from graphmill.passes.linear.shifts import matmul_add_across

MATRIX = "(float[2,2] x) => (float[2,2] y)", "float[2,2] w, float[2] b"
SIGNAL = "(float[2,2,2] x) => (float[2,2,2] y)", "float[2,2,1] w, float[2] b"


def keeps(rule, operands, shift, nodes):
    signature, weights = operands
    frame = Frame(rule, signature, f"{weights}, float c = {{{shift}}}", opset=18)
    frame.keeps(nodes, "a constant is extreme")


@pytest.mark.parametrize("shift", [1e-12, 12582912.0])
@pytest.mark.parametrize(
    ("rule", "operands", "nodes"),
    [
        (conv_add, SIGNAL, "t = Conv(x, w, b)"),
        (conv_affine_across, SIGNAL, "s = Conv(x, w, b) t = Transpose(s)"),
        (gemm_add, MATRIX, "t = Gemm(x, w, b)"),
        (matmul_add_across, MATRIX, "s = Gemm(x, w, b) t = Transpose(s)"),
        (norm_affine, MATRIX, "t = LayerNormalization(x, b, b)"),
    ],
)
def test_a_shift_that_is_there_for_its_rounding_stays_out_of_the_bias(rule, operands, nodes, shift):
    keeps(rule, operands, shift, f"{nodes} y = Add(t, c)")


@pytest.mark.parametrize(
    ("rule", "operands", "product"), [(add_conv, SIGNAL, "Conv"), (gemm_add_input, MATRIX, "Gemm")]
)
def test_large_data_is_centered_before_the_product(rule, operands, product):
    keeps(rule, operands, -1000.0, f"t = Add(x, c) y = {product}(t, w, b)")
