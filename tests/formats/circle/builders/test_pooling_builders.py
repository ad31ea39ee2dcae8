import numpy as np
import pytest
from circle_files import Op, Subgraph, T, check_model, check_operator, refusal
from circle_images import SAME, VALID, image, slid, weights, window


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"])
@pytest.mark.parametrize(
    ("padding", "strides", "dynamic"),
    [(SAME, (2, 1), False), (VALID, (1, 2), False), (SAME, (2, 2), True), (SAME, (7, 5), True)],
)
def test_padding_does_not_count(name, padding, strides, dynamic):
    x = weights(2, 8, 5, 3) - 1  # All negative, so that zeros would win a maximum.
    y = image((2, *slid((8, 5), (3, 2), padding, strides), 3), dynamic)
    options = window(padding, strides, filter_height=3, filter_width=2)
    check_operator(name, [image(x.shape, dynamic)], [y], options, feeds=[x])


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_pool_with_an_activation(name, dtype):
    x, y = (T((1, size, size, 2), dtype, scale=0.06, zero_point=30) for size in (6, 3))
    options = window(SAME, (2, 2), filter_height=3, filter_width=3, fused_activation_function=3)
    check_operator(name, [x], [y], options)


def test_the_mean_of_a_whole_large_image_does_not_drift():
    x = np.full((1, 128, 128, 2), 1.1, np.float32)
    options = window(VALID, (128, 128), filter_height=128, filter_width=128)
    exact = {"expected": lambda x: x[:, :1, :1], "rtol": 3e-5, "atol": 0}
    check_operator("AVERAGE_POOL_2D", [T(x.shape)], [T((1, 1, 1, 2))], options, feeds=[x], **exact)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_maximum_of_plain_integers(dtype):
    options = window(SAME, (2, 2), filter_height=3, filter_width=3)
    check_operator("MAX_POOL_2D", [T((1, 4, 4, 2), dtype)], [T((1, 2, 2, 2), dtype)], options)


LRN = {"radius": 2, "bias": 0.7, "alpha": 0.3, "beta": 0.6}


@pytest.mark.parametrize("radius", [0, 2, 9])
def test_lrn_sums_where_onnx_averages(radius):
    options = {**LRN, "radius": radius}
    check_operator("LOCAL_RESPONSE_NORMALIZATION", [T((2, 3, 2, 7))], [T((2, 3, 2, 7))], options)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("MAX_POOL_2D", window(), "the window is 0 by 0"),
        ("L2_POOL_2D", window(VALID, filter_height=5, filter_width=1), "does not fit"),
        ("LOCAL_RESPONSE_NORMALIZATION", {**LRN, "alpha": 0}, "alpha is 0"),
        ("LOCAL_RESPONSE_NORMALIZATION", {**LRN, "beta": -1}, "beta is -1"),
        ("LOCAL_RESPONSE_NORMALIZATION", {**LRN, "radius": -1}, "radius is -1"),
    ],
)
def test_refusals(name, options, reason):
    assert reason in refusal(name, [T((1, 4, 4, 2))], [T((1, 4, 4, 2))], options)


def test_a_stale_shape_in_the_file_does_not_decide_the_padding():
    x, stale, y = image((1, 1, 1, 2), True), T((1, 1, 1, 2)), image((1, 1, 1, 2), True)
    options = window(SAME, (2, 2), filter_height=3, filter_width=3)
    operators = [Op("NEG", [x], [stale]), Op("MAX_POOL_2D", [stale], [y], options)]
    check_model(Subgraph(operators, [x], [y]), feeds=[weights(1, 6, 4, 2)])
