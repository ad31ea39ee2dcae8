import numpy as np
import pytest
from index_text import Inline

from graphmill.passes.indexing.masks import eliminate_early_mask, eliminate_repeated_mask

SIGNATURE = "(float[1,2,6] x, bool[1,1,6] keep) => (float[1,?,6] y)"
MASKED = "mask = Cast<to=1>(keep)  a = Mul(x, mask)  "
SAMPLES = [
    {
        "x": np.array([[[1, -2, np.inf, np.nan, -np.inf, 3], [4, 5, 6, 7, 8, -9]]], "f"),
        "keep": np.array([[[1, 0, 0, 0, 1, 1]]], bool),
    }
]
REPEATED = Inline(eliminate_repeated_mask, SIGNATURE, samples=SAMPLES)
EARLY = Inline(
    eliminate_early_mask,
    SIGNATURE,
    "float[2,2,1] w, float[2,2,3] wide, float[2] bias",
    samples=SAMPLES,
)


@pytest.mark.parametrize(
    "between",
    [
        "b = Tanh(a)",
        "b = Mul(x, a)",
        "b = Sub(a, a)",
        "b = Concat<axis=1>(a, a)",
        "b = Slice(a, [1], [2], [1])",
    ],
)
def test_a_masked_value_needs_no_mask(between):
    REPEATED.rewrites(
        f"{MASKED} {between}  c = Mul(mask, b)  y = Neg(c)", f"{MASKED} {between}  y = Neg(b)"
    )


@pytest.mark.parametrize(
    "between", ["b = Add(a, x)", "b = Sigmoid(a)", "b = Slice(a, [-1], [-END], [2], [-1])"]
)
def test_zeros_that_change_or_move_need_it(between):
    REPEATED.keeps(f"{MASKED} {between}  y = Mul(b, mask)", "the value may not be masked yet")


def test_other_factors_are_no_masks():
    REPEATED.keeps("mask = Abs(x)  a = Mul(x, mask)  y = Mul(a, mask)")


@pytest.mark.parametrize("between", ["b = Conv(a, w, bias)", "n = Abs(x)  b = Sub(n, a)"])
def test_the_last_mask_is_enough(between):
    direct = between.replace("(a", "(x").replace(" a)", " x)")
    EARLY.rewrites(
        f"{MASKED} {between}  y = Mul(b, mask)",
        f"mask = Cast<to=1>(keep)  {direct}  y = Mul(b, mask)",
    )


@pytest.mark.parametrize(
    "between", ["b = Conv<pads=[1,1]>(a, wide)", "b = Tanh(a)", "n = Neg(a)  b = Add(a, n)"]
)
def test_a_mask_that_matters_stays(between):
    EARLY.keeps(f"{MASKED} {between}  y = Mul(b, mask)", "no earlier mask is needless")
