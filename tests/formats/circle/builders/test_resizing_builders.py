import numpy as np
import pytest
from circle_files import T, check_operator, imported, operator_file, refusal
from circle_images import image, weights

BILINEAR, NEAREST = "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"
FLAGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
BOTH = {"align_corners": True, "half_pixel_centers": True}
MODES = [*((BILINEAR, flags) for flags in FLAGS), *((NEAREST, flags) for flags in [*FLAGS, BOTH])]


def operands(old, new, **details):
    return [T((2, *old, 2), **details), np.array(new, np.int32)], [T((2, *new, 2), **details)]


@pytest.mark.parametrize(("name", "flags"), MODES)
@pytest.mark.parametrize(
    ("old", "new"), [((3, 4), (6, 12)), ((14, 5), (2, 9)), ((4, 7), (1, 5)), ((2, 1), (82, 3))]
)
def test_resize_picks_the_same_pixels(name, flags, old, new):
    check_operator(name, *operands(old, new), flags)


@pytest.mark.parametrize(("name", "flags"), MODES)
def test_dynamic_image_and_computed_size(name, flags):
    inputs, y = [image((2, 14, 5, 2), True), T((2,), "int32")], image((2, 2, 9, 2), True)
    check_operator(name, inputs, [y], flags, feeds=[weights(2, 14, 5, 2), [2, 9]])


@pytest.mark.parametrize("name", [BILINEAR, NEAREST])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized(name, dtype):
    inputs, outputs = operands((3, 4), (6, 8), dtype=dtype, scale=0.05)
    check_operator(name, inputs, outputs, FLAGS[2], steps=int(name == BILINEAR))


@pytest.mark.parametrize("flags", FLAGS)
def test_plain_upsampling_is_a_resize(flags):
    graph = imported(operator_file(NEAREST, *operands((4, 4), (8, 8)), flags))
    assert [node.op for node in graph.nodes()] == ["Transpose", "Resize", "Transpose"]


@pytest.mark.parametrize(
    ("name", "size", "flags", "reason"),
    [
        (BILINEAR, [4, 4], BOTH, "both set"),
        (BILINEAR, [4, 0], {}, "at least 1"),
        (NEAREST, [4, 4, 4], {}, "two int32 values"),
    ],
)
def test_refusals(name, size, flags, reason):
    inputs = [T((1, 2, 2, 1)), np.array(size, np.int32)]
    assert reason in refusal(name, inputs, [T((1, 4, 4, 1))], flags)
