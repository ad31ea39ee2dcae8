import numpy as np
from index_text import Inline

from graphmill.passes.indexing.shuffles import shuffle_to_gather

ROLL = "a = Slice(r, [0], [1], [1])  b = Slice(r, [1], [END], [1])  c = Concat<axis=1>(b, a)  "


def frame(rows, row=32, count=16, rank=3):
    sizes = ",".join(map(str, rows.shape))
    table = f"int32[{sizes}] rows = {{{','.join(map(str, rows.flat))}}}"
    result = ",".join("?" * rank)
    return Inline(shuffle_to_gather, f"(float[N,{count},{row}] x) => (float[{result}] y)", table)


def test_a_roll_and_its_windows_are_one_gather():
    rolled = np.roll(np.arange(16).reshape(4, 4), (-1, -3), (0, 1))
    frame(rolled.reshape(2, 2, 2, 2).transpose(0, 2, 1, 3)).rewrites(
        f"""r = Reshape(x, [-1,4,4,32])  {ROLL} d, e = Split<axis=2>(c, [3,1])
        f = Concat<axis=2>(e, d)  g = Reshape(f, [-1,2,2,2,2,32])
        t = Transpose<perm=[0,1,3,2,4,5]>(g)  y = Reshape(t, [-1,4,32])""",
        "g = Gather<axis=1>(x, rows)  y = Reshape(g, [-1,4,32])",
    )


def test_merged_patches_are_one_gather():
    parts = [
        f"p{i}{j} = Slice(r, [{i},{j}], [END,END], [1,2], [2,2])  " for i in (0, 1) for j in (0, 1)
    ]
    frame(np.arange(16).reshape(2, 2, 2, 2).transpose(0, 2, 3, 1).ravel(), rank=4).rewrites(
        f"r = Reshape(x, [-1,4,4,32])  {''.join(parts)} y = Concat<axis=-1>(p00, p10, p01, p11)",
        "g = Gather<axis=1>(x, rows)  y = Reshape(g, [0,2,2,128])",
    )


def test_runs_that_stay():
    unused, reason = np.arange(1), "no run of nodes that reorders long rows"
    roll = ROLL.replace("(r", "(x") + "y = Neg(c)"
    frame(unused, row=4).keeps(roll, reason)
    frame(unused).keeps(roll.replace("[1])", "[2])").replace("axis=1", "axis=2"), reason)
    frame(unused).keeps(roll.replace("[1])", "[0])").replace("axis=1", "axis=0"), reason)
    frame(unused).keeps(roll.replace("Neg(c)", "Add(c, a)"), reason)
    frame(unused, count=70000).keeps(roll, "the table of rows would be large")
    frame(unused, rank=4).keeps(
        "r = Reshape(x, [0,4,4,32])  t = Transpose<perm=[0,2,1,3]>(r)  y = Add(t, r)",
        "too few nodes would go",
    )
