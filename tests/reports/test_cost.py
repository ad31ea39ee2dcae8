import pytest

from graphmill.passes import SetInputShapes
from graphmill.reports.cost import count_parameters, measure_cost
from graphmill.testing import parse_model


def cost(inputs, node, **dims):
    model = parse_model(f"g ({inputs}) => (y) {{ {node} }}", opset=23)
    return measure_cost(model, SetInputShapes(dims=dims))


@pytest.mark.parametrize(
    ("inputs", "node", "count"),
    [
        ("float[1,4,8,8] x, float[6,2,3,3] w", "y = Conv<group = 2>(x, w)", 6 * 36 * 18),
        ("uint8[1,4,8,8] x, uint8[6,4,1,1] w", "y = ConvInteger(x, w)", 6 * 64 * 4),
        (
            "uint8[1,4,8,8] x, uint8[6,4,1,1] w, float s, uint8 z",
            "y = QLinearConv(x, s, z, w, s, z, s, z)",
            6 * 64 * 4,
        ),
        ("float[1,4,8,8] x, float[4,3,2,2] w", "y = ConvTranspose<strides = [2, 2]>(x, w)", 3072),
        ("float[7,2,3] a, float[3,5] b", "y = MatMul(a, b)", 210),
        ("float[2,3] a, float[3] b", "y = MatMul(a, b)", 6),
        ("int8[2,3] a, int8[3,5] b", "y = MatMulInteger(a, b)", 30),
        (
            "int8[2,3] a, int8[3,5] b, float s, int8 z",
            "y = QLinearMatMul(a, s, z, b, s, z, s, z)",
            30,
        ),
        ("float[3,2] a, float[5,3] b", "y = Gemm<transA = 1, transB = 1>(a, b)", 30),
        (
            "float[7,2,3] a, float[1,3,5] b",
            'y = Einsum<equation = "...ij,...jk->...ik">(a, b)',
            210,
        ),
        ("float[2,3] a", 'y = Einsum<equation = "ij->ji">(a)', 0),
        (
            "float[5,2,3] x, float[1,16,3] w, float[1,16,4] r",
            "y = LSTM<hidden_size = 4>(x, w, r)",
            10 * 16 * 7,
        ),
        (
            "float[1,2,3,4] q, float[1,2,5,4] k, float[1,2,5,6] v",
            "y = Attention(q, k, v)",
            2 * 3 * 5 * (4 + 6),
        ),
        ("float[N,3] a, float[3,5] b", "y = MatMul(a, b)", "15*N"),
    ],
)
def test_multiply_accumulates(inputs, node, count):
    measured = cost(inputs, node)
    assert (measured.total, measured.uncounted) == (count, 0)


def test_sizes_make_a_number_and_unknown_shapes_are_owned_up_to():
    assert str(cost("float[N,3] a, float[3,5] b", "y = MatMul(a, b)", N=1000)) == "15,000"
    unknown = cost(
        "float[N,3] a, float[3,5] b, bool[N] c", "r = Compress<axis = 0>(a, c) y = MatMul(r, b)"
    )
    assert str(unknown) == "0 (without 1 node of unknown shape)"


def test_shapes_and_scalars_are_no_parameters():
    text = """g (float[6] x) => (y) <float[2,3] w, float k, int64[2] s = {2, 3}>
        { r = Reshape(x, s) m = Mul(r, w) y = Add(m, k) }"""
    assert count_parameters(parse_model(text)) == 6
