import numpy as np
import pytest
from attention_text import GUARDED, LOWEST, NUMBERS, PRODUCT, WEIGHTED, normal, operators_after
from graph_text import Frame, scalars

from graphmill.passes.attention.fusion import attention_fusion

OPERANDS = "float[2,2,3,4] q, float[2,2,3,4] k, float[2,2,3,4] v"
SIGNATURE = f"({OPERANDS}, bool[3,3] keep, float[3,3] free) => (float[2,2,3,4] y)"
CONSTANTS = f"""{NUMBERS}, float two = {{2}}, float minus = {{-1}}, float small = {{-100}},
    float billion = {{-1e9}}, float[2,3,3] bias, float[3,3] zeros = {{0, 0, 0, 0, 0, 0, 0, 0, 0}},
    float[3,3] causal = {{0, -inf, -inf, 0, 0, -inf, 0, 0, 0}}, int64[3] fold = {{4, 3, 4}},
    int64[4] unfold = {{2, 2, 4, 3}}"""
SAMPLE = normal(q=(2, 2, 3, 4), k=(2, 2, 3, 4), v=(2, 2, 3, 4)) | {
    "keep": np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool),
    "free": np.array([[0, -np.inf, 1], [LOWEST] * 3, [-np.inf] * 3], np.float32),
}
frame = Frame(attention_fusion, SIGNATURE, CONSTANTS, opset=23, samples=[SAMPLE])


@pytest.mark.parametrize(
    ("scores", "after"),
    [
        ("x = Div(s, two)", "<scale = 0.5>(q, k, v)"),
        ("x = Add(s, zeros)", "<scale = 1.0>(q, k, v)"),
        ("h = Mul(half, s)  x = Add(bias, h)", "<scale = 0.5>(q, k, v, bias)"),
        ("x = Add(s, causal)", "<scale = 1.0, is_causal = 1>(q, k, v)"),
        ("d = Div(s, two) t = Tanh(d) x = Mul(t, two)", "<scale = 1.0, softcap = 2.0>(q, k, v)"),
    ],
)
def test_forms_of_the_scores(scores, after):
    frame.rewrites(f"{PRODUCT} {scores} {WEIGHTED}", f"y = Attention{after}")


def test_keys_that_are_scaled_and_transposed_as_matrices():
    frame.rewrites(
        f"""f = Reshape(k, fold)  t = Transpose<perm = [0, 2, 1]>(f)  kt = Reshape(t, unfold)
        a = Mul(q, half)  b = Mul(kt, half)  x = MatMul(a, b) {WEIGHTED}""",
        "y = Attention<scale = 0.25>(q, k, v)",
    )


def test_a_guarded_infinite_mask_is_its_condition():
    frame.rewrites(
        f"{PRODUCT} m = Where(keep, zero, ninf)  x = Add(s, m) {GUARDED}",
        "y = Attention<scale = 1.0>(q, k, v, keep)",
    )


@pytest.mark.parametrize("ending", [WEIGHTED, GUARDED])
@pytest.mark.parametrize(
    "scores",
    [
        "m = Where(keep, zero, lowest)  x = Add(s, m)",
        "m = Where(keep, bias, lowest)  x = Add(s, m)",
        "m = Where(keep, bias, ninf)  x = Add(s, m)",
        "m = Where(keep, zero, lowest)  b = Add(s, bias)  x = Add(b, m)",
        "m = Where(keep, zero, lowest)  b = Add(s, m)  x = Add(b, m)",
        "m = Where(keep, zero, lowest)  b = Add(s, causal)  x = Add(b, m)",
        "x = Where(keep, s, lowest)",
        "x = Where(keep, ninf, s)",
        "x = Where(keep, s, billion)",
        "b = Add(s, bias)  x = Where(keep, b, lowest)",
    ],
)
def test_rows_that_are_masked_wholly_keep_their_result(scores, ending):
    left = operators_after([attention_fusion], frame.text(f"{PRODUCT} {scores} {ending}"), [SAMPLE])
    assert (left["Attention"], left["Softmax"]) == (1, 0)


def test_a_mask_from_outside_may_hold_anything():
    text = frame.text(f"{PRODUCT} x = Add(s, free) {WEIGHTED}")
    assert operators_after([attention_fusion], text, [SAMPLE])["Attention"] == 1


@pytest.mark.parametrize(
    ("nodes", "because"),
    [
        (f"b = Add(s, bias)  x = Mul(b, half) {WEIGHTED}", "not the scores of attention"),
        ("w = Softmax<axis = 2>(s)  y = MatMul(w, v)", "Softmax is not over the keys"),
        (f"x = Mul(s, minus) {WEIGHTED}", "the scale is not positive"),
        (f"x = Where(keep, s, small) {WEIGHTED}", "the fill does not outweigh the scores"),
        (f"x = Add(s, free) {GUARDED}", "the mask may hold NaN"),
        (
            "w = Softmax(s)  a = MatMul(w, v)  b = MatMul(w, k)  y = Add(a, b)",
            "the weights have another user",
        ),
        (
            f"e = Exp(s)  t = MatMul(k, kt)  x = Add(t, e) {WEIGHTED}",
            "checking the mask would cost more than fusing saves",
        ),
    ],
)
def test_near_misses(nodes, because):
    frame.keeps(f"{PRODUCT} {nodes}", because)


@pytest.mark.parametrize(
    ("inputs", "output", "because"),
    [
        ("float[3,4] q, float[4,3] kt, float[3,4] v", "3,4", "the ranks are not all 3 or all 4"),
        ("float[1,3,0] q, float[1,0,3] kt, float[1,3,4] v", "1,3,4", "an operand is empty"),
    ],
)
def test_shapes_that_attention_does_not_take(inputs, output, because):
    Frame(attention_fusion, f"({inputs}) => (float[{output}] y)", opset=23).keeps(
        f"x = MatMul(q, kt) {WEIGHTED}", because
    )


def test_an_older_opset_is_named():
    Frame(attention_fusion, SIGNATURE).keeps(
        f"{PRODUCT} w = Softmax(s)  y = MatMul(w, v)", "needs opset 23"
    )


def test_quantized_values_stay_with_their_product():
    signature = SIGNATURE.replace("float[2,2,3,4] v", "int8[2,2,3,4] i")
    Frame(attention_fusion, signature, NUMBERS, opset=23).keeps(
        f"{PRODUCT} v = DequantizeLinear(i, half)  x = Mul(s, half) {WEIGHTED}",
        "the product is quantized",
    )


def test_float16():
    numbers = scalars("float16", zero=0, low=-10000)
    half = Frame(attention_fusion, SIGNATURE.replace("float", "float16"), numbers, opset=23)
    half.rewrites(
        f"{PRODUCT} x = Cast<to = 1>(s)  w = Softmax(x)  c = Cast<to = 10>(w)  y = MatMul(c, v)",
        "y = Attention<scale = 1.0, softmax_precision = 1>(q, k, v)",
    )
    half.keeps(
        f"{PRODUCT} m = Where(keep, zero, low)  x = Add(s, m) {WEIGHTED}",
        "a float16 mask would round the scores away",
    )


DYNAMIC = Frame(
    attention_fusion,
    """(float[A,H,L,4] q, float[B,G,S,4] k, bool[C,1,M,T] keep) => (float[?,?,?,4] y)""",
    NUMBERS,
    opset=23,
)
MASKED = "m = Where(keep, zero, lowest)  x = Add(s, m)"


def test_every_size_that_broadcasts_still_does():
    sizes = [
        ((2, 2, 3), (2, 2, 5), (2, 1, 3, 5)),
        ((1, 2, 3), (2, 1, 5), (1, 1, 1, 5)),
        ((2, 1, 3), (1, 2, 5), (1, 1, 3, 1)),
        ((1, 2, 1), (1, 2, 5), (3, 1, 4, 5)),
    ]
    samples = [
        normal(q=(*q, 4), k=(*k, 4)) | {"keep": normal(m=keep)["m"] > 0} for q, k, keep in sizes
    ]
    text = DYNAMIC.text(f"{PRODUCT} {MASKED} v = Neg(k) {WEIGHTED}")
    assert operators_after([attention_fusion], text, samples)["Attention"] == 1


def test_one_key_that_a_mask_spreads_over_the_values():
    signature = "(float[1,1,3,4] q, float[1,1,S,4] k, float[1,1,3,4] v, bool[3,3] keep)"
    sample = normal(q=(1, 1, 3, 4), k=(1, 1, 1, 4), v=(1, 1, 3, 4)) | {"keep": SAMPLE["keep"]}
    Frame(
        attention_fusion, f"{signature} => (float[1,1,3,4] y)", NUMBERS, opset=23, samples=[sample]
    ).keeps(f"{PRODUCT} {MASKED} {WEIGHTED}", "the mask may broadcast the keys")


@pytest.mark.parametrize("mask", ["2,3,5", "2,1,5", "3,5", "5"])
def test_three_axes_are_one_head(mask):
    text = f"""g (float[2,3,4] q, float[2,4,5] kt, float[2,5,6] v) => (float[2,3,6] y)
        <float[{mask}] m> {{ s = MatMul(q, kt)  x = Add(s, m) {WEIGHTED} }}"""
    assert operators_after([attention_fusion], text)["Attention"] == 1
