import numpy as np
import pytest
from index_text import Inline
from inferred import inferred

from graphmill.ir.inference import infer_shapes
from graphmill.passes import Manager
from graphmill.passes.indexing.grids import (
    eliminate_range_check,
    gather_to_slice,
    merge_wheres,
    scatter_to_concat,
)

MASK = "(bool[B,L] x, float[N] ids) => (bool[?,?,?] y)"
SIZES = "s = Shape(x)  l = Gather(s, #1)  t = Shape(ids)  n = Gather(t, #0)  "
ROWS = "r = Range(#0, n, #1)  rows = Unsqueeze(r, [1,2])  "
SAMPLES = [
    {"x": np.arange(rows * 5).reshape(rows, 5) % 3 == 0, "ids": np.zeros(count, "f")}
    for rows, count in [(3, 3), (4, 2), (1, 1)]
]
FIRST_ROWS = """t = Shape(ids)  n = Gather(t, #0)  e = Unsqueeze(n, [0])
    b = Slice(x, [0], e, [0])  y = Unsqueeze(b, [1])"""


def flat_gather(columns="Range(#0, l, #1)", stride="l"):
    return f"""{SIZES} {ROWS} c = {columns}  starts = Mul(rows, {stride})  i = Add(c, starts)
        flat = Reshape(x, [-1])  y = Gather(flat, i)"""


def test_a_mask_that_is_read_through_flat_indices_is_a_slice():
    Inline(gather_to_slice, MASK, samples=SAMPLES).rewrites(flat_gather(), FIRST_ROWS)


def test_a_mask_that_is_read_through_pairs_is_a_slice():
    Inline(gather_to_slice, MASK, samples=SAMPLES).rewrites(
        f"""{SIZES} {ROWS} c = Range(#0, l, #1)  both = Add(rows, c)  grid = Shape(both)
        a = Expand(rows, grid)  b = Expand(c, grid)  u = Unsqueeze(a, [-1])  v = Unsqueeze(b, [-1])
        i = Concat<axis=-1>(u, v)  y = GatherND(x, i)""",
        FIRST_ROWS,
    )


@pytest.mark.parametrize(
    "nodes",
    [
        flat_gather(stride="#2"),
        flat_gather(columns="Range(#1, l, #1)"),
        flat_gather(columns="Range(#0, n, #1)"),
        f"{SIZES} {ROWS} i = Mul(rows, rows)  flat = Reshape(x, [-1])  y = Gather(flat, i)",
    ],
)
def test_other_flat_indices_stay(nodes):
    frame = Inline(gather_to_slice, MASK, samples=SAMPLES)
    frame.keeps(nodes, "the indices are no regular grid")


def test_gathers_that_are_no_slice():
    frame = Inline(gather_to_slice, MASK, samples=SAMPLES[1:2])
    frame.keeps(
        f"{SIZES} r = Range(n, #0, #-1)  i = Unsqueeze(r, [0])  y = Gather(x, i)",
        "the grid is no box in the order of the axes",
    )
    frame.keeps(
        f"{SIZES} r = Range(#0, n, #1)  u = Unsqueeze(r, [0])  i = Add(u, #1)  y = Gather(x, i)",
        "no value holds the end of the box",
    )
    Inline(gather_to_slice, "(float[N,4] x) => (float[?,?] y)").keeps(
        "y = Gather(x, [0])", "no computed indices into data of a known rank"
    )


def column_write(column, attributes=""):
    return f"""s = Shape(u)  n = Gather(s, #0)  r = Range(#0, n, #1)  rows = Unsqueeze(r, [1,2])
        grid = Shape(rows)  c = Expand([{column}], grid)  i = Concat<axis=2>(rows, c)
        y = ScatterND{attributes}(x, i, u)"""


UPDATES = "u = ReduceMax(x, [1])  "


@pytest.mark.parametrize("column", [2, -1])
def test_one_of_a_few_columns_is_written_by_where(column):
    frame = Inline(scatter_to_concat, "(float[N,3] x) => (float[N,3] y)", "bool[3] last = {0,0,1}")
    frame.rewrites(UPDATES + column_write(column), UPDATES + "y = Where(last, u, x)")


def test_one_of_many_columns_is_written_by_concat():
    frame = Inline(scatter_to_concat, "(float[N,40] x) => (float[N,40] y)")
    frame.rewrites(
        UPDATES + column_write(5),
        UPDATES
        + """a = Slice(x, [0], [5], [1])  b = Slice(x, [6], [END], [1])
        y = Concat<axis=1>(a, u, b)""",
    )
    frame.keeps(
        UPDATES + column_write(5, '<reduction="add">'),
        "not a plain write into data of a known rank",
    )


def test_constant_grids():
    tables = """int64[2,1,2] all = {0,0,1,0}, int64[1,2] corner = {1,1}, int64[2,2] diagonal =
        {0,0,1,1}"""
    frame = Inline(scatter_to_concat, "(float[2,1] x, float[2,1] u) => (float[2,1] y)", tables)
    frame.rewrites("s = ScatterND(x, all, u)  y = Neg(s)", "y = Neg(u)")
    frame = Inline(
        scatter_to_concat, "(float[2,2] x, float[1] u, float[2] v) => (float[2,2] y)", tables
    )
    frame.keeps("y = ScatterND(x, corner, u)", "not one stretch of one axis")
    frame.keeps("y = ScatterND(x, diagonal, v)", "the grid is no box in the order of the axes")


def test_wheres_with_constant_conditions_merge():
    constants = """bool[3] c = {1,0,0}, bool[3] d = {1,0,1}, float a = {5}, float b = {7},
        float[3] both = {5,7,7}"""
    frame = Inline(merge_wheres, "(float[N,3] x, float[3] u) => (float[N,3] y)", constants)
    frame.rewrites("w = Where(d, b, x)  y = Where(c, a, w)", "y = Where(d, both, x)")
    frame.rewrites("w = Where(d, u, x)  y = Where(c, u, w)", "y = Where(d, u, x)")
    frame.keeps(
        "w = Where(d, u, x)  y = Where(c, a, w)", "the values are neither equal nor small constants"
    )
    wide = f"bool[40] c = {{{','.join('01' * 20)}}}"
    Inline(merge_wheres, "(float[40] x, float u) => (float[40] y)", wide).keeps(
        "w = Where(c, u, x)  y = Where(c, u, w)", "the conditions are large"
    )


def test_a_check_that_every_position_passes_only_broadcasts():
    frame = Inline(eliminate_range_check, MASK, samples=SAMPLES)
    size = "t = Shape(ids)  n = Gather(t, #0)  "
    frame.rewrites(
        size + ROWS + "c = GreaterOrEqual(rows, #0)  y = And(x, c)",
        size + "e = Unsqueeze(n, [0])  s = Concat<axis=0>(e, [1], [1])  y = Expand(x, s)",
    )
    frame.keeps(
        size + ROWS + "c = GreaterOrEqual(rows, #1)  y = And(x, c)", "the comparison may fail"
    )
    frame.keeps(
        size + ROWS + "c = GreaterOrEqual(rows, [0,0,0,0,0])  y = And(x, c)",
        "not integers and one bound",
    )


def test_inference_remembers_that_the_rows_were_in_range():
    model = inferred(Inline(gather_to_slice, MASK).text(flat_gather()))
    manager = Manager()
    manager.register_pass(gather_to_slice)
    assert manager.run_passes(model)
    infer_shapes(model)
    assert model.outputs[0].shape[0] == model.inputs[1].shape[0]
