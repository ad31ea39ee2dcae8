import pytest
from graph_text import Frame, scalars

from graphmill.passes.attention.scale import attention_scale

SIGNATURE = "(float[3,4] q, float[4,4] k) => (float[3,4] y)"
NUMBERS = "float a = {0.5}, float b = {4}, float[4,4] w, float[4] bias, int64[2] shape = {3, 4}"
frame = Frame(attention_scale, SIGNATURE, NUMBERS + ", float c")


@pytest.mark.parametrize("opset", [7, 18])
def test_all_scalars_meet_on_the_queries(opset):
    Frame(attention_scale, SIGNATURE, NUMBERS + ", float c", opset=opset).rewrites(
        "qa = Mul(a, q)  ka = Mul(k, a)  s = MatMul(qa, ka)  y = Div(s, b)",
        "qc = Mul(q, c)  y = MatMul(qc, k)",
    )


def test_one_scalar_moves_to_a_projection():
    projection = "p = MatMul(q, w)  pb = Add(bias, p)  r = Reshape(pb, shape)"
    frame.rewrites(
        f"{projection}  s = MatMul(r, k)  y = Div(s, b)",
        f"{projection}  rc = Mul(r, c)  y = MatMul(rc, k)",
    )


def test_the_keys_take_it_if_only_they_can():
    frame.rewrites(
        "p = MatMul(k, w)  qa = Mul(q, a)  y = MatMul(qa, p)",
        "p = MatMul(k, w)  pc = Mul(p, c)  y = MatMul(q, pc)",
    )


@pytest.mark.parametrize(
    ("nodes", "because"),
    [
        ("s = MatMul(q, k)  y = Mul(s, a)", "the scalar has no better place"),
        ("s = MatMul(q, k)  y = Mul(s, bias)", "not a scalar"),
        ("qa = Div(a, q)  kb = Mul(k, bias)  y = MatMul(qa, kb)", "nothing is scaled"),
    ],
)
def test_near_misses(nodes, because):
    frame.keeps(nodes, because)


def test_nothing_follows_a_dequantization():
    Frame(attention_scale, "(int8[3,4] i, float[4,4] k) => (float[3,4] y)", NUMBERS).keeps(
        "q = DequantizeLinear(i, a)  ka = Mul(k, a)  s = MatMul(q, ka)  y = Mul(s, a)",
        "the product is quantized",
    )


def test_float16_queries_do_not_grow():
    Frame(attention_scale, SIGNATURE.replace("float", "float16"), scalars("float16", b=4)).keeps(
        "qb = Mul(q, b)  kb = Mul(k, b)  y = MatMul(qb, kb)", "float16 could overflow"
    )
