from graph_text import Frame

from graphmill.passes.linear.slices import slice_matmul

CONSTANTS = """int64[1] one = {1}, int64[1] three = {3}, int64[1] last = {-1},
    float[4,2] w, float[2,2] narrow, float[1,4,2] batched"""
FRAME = Frame(slice_matmul, "(float[N,5,4] x) => (float[N,?,2] y)", CONSTANTS)


def test_a_slice_of_rows_moves_behind_the_product():
    FRAME.rewrites(
        "s = Slice(x, one, three, one) y = MatMul(s, w)",
        "p = MatMul(x, w) y = Slice(p, one, three, one)",
    )


def test_other_slices_stay():
    columns = "s = Slice(x, one, three, last) y = MatMul(s, narrow)"
    FRAME.keeps(columns, "the Slice cuts the contracted axis")
    batches = "s = Slice(x, one, three, one) y = MatMul(s, batched)"
    FRAME.keeps(batches, "not a batch times a matrix")
