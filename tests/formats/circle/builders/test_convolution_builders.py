import struct

import numpy as np
import pytest
from circle_files import (
    T,
    check_operator,
    operator_file,
    refusal,
    run_imported,
    run_litert,
)
from circle_images import SAME, VALID, bias_for, image, int8_weights, slid, weights, window


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("padding", "strides", "dilations"),
    [
        (SAME, (1, 1), (1, 1)),
        (SAME, (2, 1), (1, 1)),
        (SAME, (2, 2), (2, 3)),
        (SAME, (5, 7), (1, 1)),
        (VALID, (1, 2), (2, 1)),
    ],
)
def test_conv_pads_unevenly_and_finds_its_groups(padding, strides, dilations, dynamic):
    out = slid((10, 7), (3, 2), padding, strides, dilations)
    inputs = [image((2, 10, 7, 4), dynamic), weights(6, 3, 2, 2), weights(6)]
    options = window(padding, strides, dilations, fused_activation_function=3)
    check_operator("CONV_2D", inputs, [image((2, *out, 6), dynamic)], options)


def test_dynamic_sizes_are_not_baked_into_the_padding():
    inputs = [image((1, 1, 1, 2), True), weights(3, 3, 3, 2), weights(3)]
    content = operator_file("CONV_2D", inputs, [image((1, 1, 1, 3), True)], window(SAME, (2, 2)))
    stream = [[weights(2, 6, 5, 2)]]
    np.testing.assert_allclose(
        run_imported(content, stream), run_litert(content, stream), atol=1e-5
    )


def test_conv_takes_computed_weights_and_no_bias():
    check_operator(
        "CONV_2D",
        [T((1, 3, 3, 2)), T((4, 1, 1, 2)), None],
        [T((1, 3, 3, 4))],
        window(),
        circle=True,
        expected=lambda x, w: x @ w[:, 0, 0].T,
    )


@pytest.mark.parametrize("multiplier", [0, 2])
def test_depthwise_takes_its_multiplier_from_the_shapes(multiplier):
    inputs = [T((1, 6, 5, 3)), weights(1, 3, 2, 6), weights(6)]
    options = window(SAME, (2, 1), depth_multiplier=multiplier)
    check_operator("DEPTHWISE_CONV_2D", inputs, [T((1, 3, 5, 6))], options)


def test_depthwise_on_dynamic_channels():
    inputs = [T((1, 4, 4, 3), signature=(1, 4, 4, None)), weights(1, 3, 3, 6), weights(6)]
    check_operator("DEPTHWISE_CONV_2D", inputs, [T((1, 4, 4, 6))], window(depth_multiplier=2))


FILTERS = [("CONV_2D", (4, 3, 3, 2), 0), ("DEPTHWISE_CONV_2D", (1, 3, 3, 4), 3)]


@pytest.mark.parametrize(("name", "shape", "axis"), FILTERS)
@pytest.mark.parametrize(
    ("dtype", "sums", "scale", "zero"), [("int8", "int32", 0.02, -7), ("int16", "int64", 1e-3, 0)]
)
def test_quantized_per_channel(name, shape, axis, dtype, sums, scale, zero):
    x, w = T((1, 6, 6, 2), dtype, scale=scale, zero_point=zero), int8_weights(*shape, axis=axis)
    y = T((1, 3, 3, 4), dtype, scale=3 * scale, zero_point=-zero)
    options = window(SAME, (2, 2), fused_activation_function=1)
    check_operator(name, [x, w, bias_for(x, w, 4, sums)], [y], options)


def test_an_integer_bias_without_a_scale_has_that_of_the_products():
    x, w = T((1, 4, 4, 2), "int8", scale=0.02), int8_weights(3, 1, 1, 2, axis=0)
    bias = np.array([9000, -9000, 4000], np.int32)
    check_operator("CONV_2D", [x, w, bias], [T((1, 4, 4, 3), "int8", scale=0.03)], window())


@pytest.mark.parametrize(("name", "shape", "axis"), FILTERS)
def test_hybrid(name, shape, axis):
    inputs = [T((1, 5, 5, 2)), int8_weights(*shape, axis=axis), weights(4)]
    check_operator(name, inputs, [T((1, 5, 5, 4))], window(), atol=0.04)


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize(
    ("padding", "kernel", "strides", "out"),
    [
        (SAME, (3, 4), (2, 2), (8, 6)),
        (SAME, (3, 4), (2, 3), (7, 7)),
        (SAME, (1, 2), (3, 3), (12, 9)),
        (VALID, (3, 2), (2, 3), (10, 10)),
        (VALID, (2, 2), (1, 1), (5, 4)),
    ],
)
def test_transpose_conv_reaches_the_given_shape(padding, kernel, strides, out, computed):
    shape, x = np.array([2, *out, 5], np.int32), weights(2, 4, 3, 2)
    inputs = [
        T((4,), "int32") if computed else shape,
        weights(5, *kernel, 2),
        image(x.shape, computed),
        weights(5),
    ]
    check_operator(
        "TRANSPOSE_CONV",
        inputs,
        [image((2, *out, 5), computed)],
        window(padding, strides, fused_activation_function=1),
        feeds=[shape, x] if computed else [x],
    )


def test_quantized_transpose_conv_without_a_bias():
    x = T((1, 3, 3, 2), "int8", scale=0.02, zero_point=5)
    inputs = [np.array([1, 6, 6, 4], np.int32), int8_weights(4, 3, 3, 2, axis=0), x]
    y = T((1, 6, 6, 4), "int8", scale=0.04, zero_point=-3)
    check_operator("TRANSPOSE_CONV", inputs, [y], window(SAME, (2, 2)))


@pytest.mark.parametrize(("padding", "out"), [(1, (8, 9)), (2, (9, 10))])
def test_mediapipe_numbers_its_padding_from_one(padding, out):
    check_operator(
        "Convolution2DTransposeBias",
        [T((1, 4, 3, 2)), weights(3, 3, 4, 2), weights(3)],
        [T((1, *out, 3))],
        custom_options=struct.pack("<3i", padding, 3, 2),
        xnnpack=True,
    )


X, W, Y = T((1, 4, 4, 4)), weights(2, 3, 3, 4), T((1, 4, 4, 2))
SHAPE = np.array(Y.shape, np.int32)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "reason"),
    [
        ("CONV_2D", [X], window(), "it has 1 input"),
        ("CONV_2D", [T((4, 4, 4)), W], window(), "rank 3"),
        ("CONV_2D", [T((1, 4, 4, 0)), W], window(), "no channels"),
        ("CONV_2D", [X, weights(2, 4)], window(), "four fixed sizes"),
        ("CONV_2D", [X, weights(2, 3, 3, 3)], window(), "do not fit an input of 4"),
        ("CONV_2D", [X, weights(3, 3, 3, 2)], window(), "do not fit an input of 4"),
        ("CONV_2D", [X, W, weights(3)], window(), "3 elements for 2"),
        ("CONV_2D", [X, W, np.zeros(2, np.int32)], window(), "the bias is int32"),
        ("CONV_2D", [T(X.shape, "int32"), W], window(), "input 0 is int32"),
        ("CONV_2D", [X, int8_weights(2, 3, 3, 4, dtype="uint8")], window(), "uint8 weights"),
        ("CONV_2D", [X, W], None, "the stride is 0 by 0"),
        ("CONV_2D", [X, W], window(2), "padding is 2"),
        ("CONV_2D", [X, W], window(dilations=(0, 1)), "the dilation is 0 by 1"),
        ("CONV_2D", [X, W], window(VALID, dilations=(2, 1)), "a window of 5 does not fit"),
        ("CONV_2D", [X, W], window(fused_activation_function=4), "TANH"),
        ("DEPTHWISE_CONV_2D", [X, weights(1, 3, 3, 6)], window(), "do not fit"),
        ("TRANSPOSE_CONV", [SHAPE, weights(2, 3, 3, 3), X], window(), "do not fit"),
        ("TRANSPOSE_CONV", [SHAPE[:3], W, X], window(), "four int32 values"),
        ("TRANSPOSE_CONV", [SHAPE * 2, W, X], window(), "the last 2"),
    ],
)
def test_refusals(name, inputs, options, reason):
    assert reason in refusal(name, inputs, [Y], options)


@pytest.mark.parametrize(
    ("options", "output", "reason"),
    [
        (b"\1", Y, "1 bytes"),
        (struct.pack("<3i", 0, 1, 1), Y, "padding is 0"),
        (struct.pack("<3i", 1, 1, 1), image(Y.shape, True), "fixed height and width"),
    ],
)
def test_mediapipe_refusals(options, output, reason):
    inputs = [X, W, weights(2)]
    assert reason in refusal("Convolution2DTransposeBias", inputs, [output], custom_options=options)
