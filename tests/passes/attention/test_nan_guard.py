import pytest
from attention_text import GUARDED, NUMBERS, PRODUCT, WEIGHTED
from graph_text import Frame, scalars

from graphmill.passes.attention.nan_guard import softmax_nan_guard

SIGNATURE = """(float[1,2,2,4] q, float[1,2,2,4] k, float[1,2,2,4] v, bool[2,2] keep,
    int64[2,2] ids, float[2,2] free) => (float[1,2,2,4] y)"""
CONSTANTS = f"""{NUMBERS}, float one = {{1}}, float[2,2] bias, float[4,4] weights,
    float[2,2] causal = {{0, -inf, 0, 0}},
    float[2,2] blind = {{-inf, -inf, 0, 0}}, float[2,2] broken = {{nan, 0, 0, 0}}"""
frame = Frame(softmax_nan_guard, SIGNATURE, CONSTANTS, opset=13)


@pytest.mark.parametrize(
    "scores",
    [
        "x = Mul(s, half)",
        "x = Add(s, causal)",
        "x = Where(keep, s, lowest)",
        "m = Where(keep, zero, lowest)  b = Add(s, bias)  x = Add(m, b)",
        "f = Cast<to = 1>(keep)  i = Sub(one, f)  m = Mul(i, lowest)  x = Add(s, m)",
    ],
)
def test_the_guard_goes_under_a_finite_mask(scores):
    layer = f"p = MatMul(q, weights) {PRODUCT.replace('(q,', '(p,')} {scores}"
    frame.rewrites(f"{layer} {GUARDED}", f"{layer} {WEIGHTED}")


def test_the_guard_stays_for_queries_that_the_caller_gives():
    frame.keeps(f"{PRODUCT} x = Mul(s, half) {GUARDED}", "the scores may hold NaN")


@pytest.mark.parametrize(
    "scores",
    [
        "x = Add(s, free)",
        "x = Add(s, blind)",
        "x = Add(s, broken)",
        "x = Where(keep, s, ninf)",
        "m = Where(keep, zero, lowest)  b = Add(s, m)  x = Add(b, m)",
        "f = Cast<to = 1>(ids)  i = Sub(one, f)  m = Mul(i, lowest)  x = Add(s, m)",
    ],
)
def test_the_guard_stays_where_it_may_act(scores):
    frame.keeps(f"{PRODUCT} {scores} {GUARDED}", "a row may be masked wholly")


def test_other_softmaxes_keep_their_guard():
    frame.keeps(f"{PRODUCT} x = Log(s) {GUARDED}", "not the scores of attention")
    by_query = GUARDED.replace("-1", "2")
    frame.keeps(f"{PRODUCT} x = Add(s, causal) {by_query}", "Softmax is not over the keys")


def test_the_lowest_float16_overflows_with_the_scores():
    numbers = scalars("float16", zero=0, lowest=-65504)
    Frame(softmax_nan_guard, SIGNATURE.replace("float", "float16"), numbers).keeps(
        f"{PRODUCT} m = Where(keep, zero, lowest) x = Add(s, m) {GUARDED}", "float16 could overflow"
    )
