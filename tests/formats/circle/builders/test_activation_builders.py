import numpy as np
import pytest
from circle_files import (
    T,
    check_operator,
    refusal,
)

RAMP = np.linspace(-8, 8, 48).reshape(2, 4, 6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, None) for name in ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ELU"]),
        *((name, None) for name in ["LOGISTIC", "TANH", "HARD_SWISH", "LOG_SOFTMAX"]),
        ("LEAKY_RELU", {}),
        ("LEAKY_RELU", {"alpha": 1.5}),
        ("GELU", {}),
        ("GELU", {"approximate": True}),
        ("SOFTMAX", {"beta": 1.0}),
        ("SOFTMAX", {"beta": 0.3}),
        ("L2_NORMALIZATION", {}),
    ],
)
def test_activations(name, options):
    check_operator(name, [T(RAMP.shape)], [T(RAMP.shape)], options, feeds=[RAMP])


@pytest.mark.parametrize(
    ("name", "options", "scale", "zero_point"),
    [
        ("RELU", None, 0.02, -128),
        ("RELU6", None, 0.03, -100),
        ("LOGISTIC", None, 1 / 256, -128),
        ("TANH", None, 1 / 128, 0),
        ("SOFTMAX", {"beta": 0.5}, 1 / 256, -128),
        ("L2_NORMALIZATION", {}, 1 / 128, 0),
    ],
)
def test_quantized_activations_rescale(name, options, scale, zero_point):
    x = T((4, 8), "int8", scale=0.06, zero_point=7)
    check_operator(name, [x], [T((4, 8), "int8", scale=scale, zero_point=zero_point)], options)


def test_prelu_has_a_slope_for_each_channel():
    alpha = np.float32([[[0.1, -0.5, 2]]])
    check_operator("PRELU", [T((2, 3, 3, 3)), alpha], [T((2, 3, 3, 3))])


def test_l2_normalization_has_its_floor_on_the_norm():
    x = [[0, 0], [3e-8, 4e-8], [3e-5, 4e-5]]
    check_operator("L2_NORMALIZATION", [T((3, 2))], [T((3, 2))], {}, feeds=[x])


@pytest.mark.parametrize(
    ("name", "inputs", "options", "fault"),
    [
        ("L2_NORMALIZATION", [T((2, 1))], {"fused_activation_function": 1}, "fused activation"),
        ("PRELU", [T((2, 1)), T((3,))], None, "alpha is [3]; it must broadcast to [2,1]"),
        ("PRELU", [T((2, 1)), T((1, 1, 1))], None, "alpha is [1,1,1]"),
        ("ELU", [T((2, 1), "float64")], None, "at most 32 bits"),
    ],
)
def test_refusals(name, inputs, options, fault):
    assert fault in refusal(name, inputs, [T((2, 1))], options)
