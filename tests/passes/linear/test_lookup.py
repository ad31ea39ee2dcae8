import numpy as np
from graph_text import Frame

from graphmill.passes.linear.lookup import one_hot_matmul

FRAME = Frame(
    one_hot_matmul,
    "(int32[N,1] x) => (float[N,2] y)",
    """int32[3] codes = {0, 1, 2}, int32[3] others = {0, 2, 1}, float[3,2] w, float[2] b,
    float[3,2] wild = {1, inf, 2, 3, 4, 5}, float[4,2] table, int64[1] last = {1},
    int32 low = {-1}, int32 high = {3}""",
    samples=[{"x": np.arange(-5, 6, dtype=np.int32)[:, None]}],
)
NODES = "e = Equal(x, {}) f = Cast<to = 1>(e) p = MatMul(f, {}) y = Add(p, b)"


def test_rows_are_looked_up_also_out_of_range():
    FRAME.rewrites(
        NODES.format("codes", "w"),
        "s = Squeeze(x, last) i = Clip(s, low, high) y = Gather(table, i)",
    )


def test_products_that_stay():
    FRAME.keeps(NODES.format("others", "w"), "not one-hot vectors")
    FRAME.keeps(NODES.format("codes", "wild"), "the weights are not finite")
