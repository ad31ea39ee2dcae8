import numpy as np
from graph_text import Frame

from graphmill.passes.shapes.reordering import reorder_concat

FRAME = Frame(
    reorder_concat,
    "(int64[1] n, int64[2] pair) => (int64[?] y)",
    """int64[1] six = {6}, int64[4] rest = {1, 2, 3, 4}, int64[2] rows = {-1, 2},
    int64[1] last = {-1}, int64[1] far = {-99}, int64[1] zero = {0}, int64[1] all = {6},
    int64[5] head = {3, 1, 6, 4, 2}""",
    samples=[{"n": np.array([-9]), "pair": np.array([7, 8])}],
)


def widths(parts, end="far"):
    return f"""c = Concat<axis = 0>({parts}) r = Reshape(c, rows)
        s = Slice(r, last, {end}, zero, last) t = Transpose(s) y = Reshape(t, all)"""


def test_the_widths_of_a_pad_are_joined_in_their_final_order():
    FRAME.rewrites(widths("six, n, rest"), "y = Concat<axis = 0>(head, n)")


def test_near_misses():
    FRAME.keeps(widths("pair, rest"), "not a Concat of single elements")
    FRAME.keeps(widths("six, n, rest", end="n"), "the order depends on the run")
