import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.layout.resizes import merge_resizes, nearest_upsample, nearest_upsample_split

NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
UPSAMPLING = (
    "int64[2] after = {3, 5}, int64[2] before = {2, 4}, int64[6] r = {1, 1, 1, 2, 1, 3},"
    " int64[6] early = {1, 1, 2, 1, 3, 1}, int64[4] t = {0, 2, 6, 12}, float[0] roi = {},"
    " float[2,1,3] ones = {1, 1, 1, 1, 1, 1}, float[2,1,3] c, float[4] k = {1, 1, 2, 3}"
)


def frame(rule, constants, x="N,2,3,4", **options):
    return Frame(rule, f"(float[{x}] x) => (float[?,?,?,?] y)", constants, **options)


@pytest.mark.parametrize("repeat", ["Expand(a, r)", "Tile(a, r)", "Mul(ones, a)"])
def test_repeated_pixels_are_a_resize(repeat):
    samples = [{"x": np.random.default_rng(0).random((n, 2, 3, 4), np.float32)} for n in (0, 2)]
    frame(nearest_upsample, UPSAMPLING, samples=samples).rewrites(
        f"a = Unsqueeze(x, after) b = {repeat} y = Reshape(b, t)", f"y = {NEAREST}(x, , k)"
    )


@pytest.mark.parametrize(("opset", "after"), [(10, "Resize(x, k)"), (11, f"{NEAREST}(x, roi, k)")])
def test_older_resizes(opset, after):
    frame(nearest_upsample, UPSAMPLING, opset=opset).rewrites(
        "a = Unsqueeze<axes=[3,5]>(x) b = Tile(a, r) y = Reshape(b, t)", f"y = {after}"
    )


@pytest.mark.parametrize(
    "nodes",
    ["a = Unsqueeze(x, before) b = Tile(a, early)", "a = Unsqueeze(x, after) b = Mul(a, c)"],
)
def test_repeated_rows_and_scaled_copies_stay(nodes):
    frame(nearest_upsample, UPSAMPLING).keeps(
        f"{nodes} y = Reshape(b, t)", "elements do not repeat in place"
    )


def test_repeated_heads_stay():
    frame(nearest_upsample, "int64[1] i = {2}, int64[4] t = {0, 4, 3, 4}").keeps(
        "a = Unsqueeze(x, i) b = Concat<axis=2>(a, a) y = Reshape(b, t)",
        "not an upsampling of spatial axes",
    )


def test_a_split_and_a_repeating_concat():
    g = frame(nearest_upsample_split, "float[4] k = {1, 1, 2, 1}", opset=13)
    split = "a, b, c = Split<axis=2>(x)"
    g.rewrites(f"{split} y = Concat<axis=2>(a, a, b, b, c, c)", f"y = {NEAREST}(x, , k)")
    g.keeps(f"{split} y = Concat<axis=2>(a, b, c, a, b, c)", "elements do not repeat in place")


SCALES = (
    "float[4] h = {1, 1, 1.5, 1}, float[4] w = {1, 1, 1, 2}, float[4] hw = {1, 1, 1.5, 2},"
    " float[4] c = {1, 2, 1, 1}, int64[4] s = {1, 2, 5, 4}, int64[4] t = {1, 2, 5, 7}"
)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizes_of_different_axes_merge(mode):
    g, resize = frame(merge_resizes, SCALES, "1,2,3,4"), f'Resize<mode="{mode}">'
    g.rewrites(f"a = {resize}(x, , h) y = {resize}(a, , w)", f"y = {resize}(x, , hw)")
    g.rewrites(f"a = {resize}(x, , , s) y = {resize}(a, , , t)", f"y = {resize}(x, , , t)")


LINEAR = 'Resize<mode="linear">'
SHIFTED = 'Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">'


@pytest.mark.parametrize(
    ("first", "second", "because"),
    [
        ("Resize(x, , h)", "Resize(a, , hw)", "an axis is resized twice"),
        ("Resize(x, , h)", f"{LINEAR}(a, , w)", "the modes differ"),
        ("Resize(x, , h)", "Resize(a, , , t)", "neither constant scales nor sizes in both"),
        (f"{SHIFTED}(x, , h)", f"{SHIFTED}(a, , w)", "the mode also changes the other axes"),
        (
            f"{LINEAR}(x, , c)",
            f"{LINEAR}(a, , w)",
            "the runtime cannot interpolate these axes at once",
        ),
    ],
)
def test_other_resizes_stay(first, second, because):
    frame(merge_resizes, SCALES, "1,2,3,4").keeps(f"a = {first} y = {second}", because)


@pytest.mark.parametrize("x", ["1,2,3,4", "1,2,H,4"])
def test_a_scale_that_may_change_no_size_stays_apart(x):
    frame(merge_resizes, "float[4] h = {1, 1, 1.3, 1}, float[4] w = {1, 1, 1, 2}", x).keeps(
        f"a = {LINEAR}(x, , h) y = {LINEAR}(a, , w)", "a scale may leave its size as it is"
    )
