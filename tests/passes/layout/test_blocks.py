import pytest
from graph_text import Frame

from graphmill.passes.layout.blocks import depth_to_space, space_to_depth, space_to_depth_conv

DEEP, WIDE = "N,12,3,5", "N,3,6,10"


def frame(rule, x, constants, **options):
    return Frame(rule, f"(float[{x}] x) => (float[?,?,?,?] y)", constants, **options)


def targets(split, result):
    return f"int64[6] s = {{0, {split}}}, int64[4] t = {{0, {result[2:]}}}"


def shuffle(perm, y="y"):
    return f"a = Reshape(x, s) b = Transpose<perm=[{perm}]>(a) {y} = Reshape(b, t)"


@pytest.mark.parametrize(
    ("split", "perm", "mode"),
    [("2,2,3,3,5", "0,3,4,1,5,2", ""), ("3,2,2,3,5", "0,1,4,2,5,3", ', mode="CRD"')],
)
def test_depth_to_space(split, perm, mode):
    frame(depth_to_space, DEEP, targets(split, WIDE)).rewrites(
        shuffle(perm), f"y = DepthToSpace<blocksize=2{mode}>(x)"
    )


def test_blocks_by_columns_or_without_their_mode_stay():
    constants = targets("3,2,2,3,5", WIDE)
    frame(depth_to_space, DEEP, constants).keeps(shuffle("0,1,4,3,5,2"), "not blocks of pixels")
    frame(depth_to_space, DEEP, constants, opset=10).keeps(shuffle("0,1,4,2,5,3"), "needs opset 11")


def test_space_to_depth():
    g = frame(space_to_depth, WIDE, targets("3,3,2,5,2", DEEP))
    g.rewrites(shuffle("0,3,5,1,2,4"), "y = SpaceToDepth<blocksize=2>(x)")
    g.keeps(shuffle("0,1,3,5,2,4"), "the blocks are in another order")


CONV = "c = SpaceToDepth<blocksize=2>(x) y = Conv(c, w)"


def test_a_conv_absorbs_the_order_of_a_pixel_unshuffle():
    g = frame(space_to_depth_conv, WIDE, targets("3,3,2,5,2", DEEP) + ", float[2,12,1,1] w")
    g.rewrites(shuffle("0,1,3,5,2,4", "c") + " y = Conv(c, w)", CONV)


SLICES = " ".join(
    f"r{i} = Slice(x, p{i}, end, rows, two)"
    + "".join(f" s{i}{j} = Slice(r{i}, p{j}, end, columns, two)" for j in (0, 1))
    for i in (0, 1)
)
BOUNDS = ", ".join(
    f"int64[1] {name} = {{{number}}}"
    for name, number in {"p0": 0, "p1": 1, "end": 99, "rows": 2, "columns": -1, "two": 2}.items()
)


def test_strided_slices():
    g = frame(space_to_depth, WIDE, BOUNDS)
    g.rewrites(
        f"{SLICES} y = Concat<axis=1>(s00, s01, s10, s11)", "y = SpaceToDepth<blocksize=2>(x)"
    )
    g.keeps(f"{SLICES} y = Concat<axis=1>(s00, s01, s10, s10)", "not blocks of pixels")


def test_a_conv_absorbs_the_order_of_slices():
    nodes = f"{SLICES} c = Concat<axis=1>(s01, s10, s00, s11)"
    frame(space_to_depth_conv, WIDE, f"{BOUNDS}, float[2,12,1,1] w").rewrites(
        f"{nodes} y = Conv(c, w)", CONV
    )
    frame(space_to_depth_conv, WIDE, f"{BOUNDS}, float[2,6,1,1] w").keeps(
        f"{nodes} y = Conv<group=2>(c, w)", "the Conv has groups"
    )
