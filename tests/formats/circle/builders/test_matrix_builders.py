import numpy as np
import pytest
from circle_files import T, check_operator, refusal
from circle_images import bias_for, image, int8_weights, real, weights


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "keep", "out"),
    [
        ((2, 6), False, (2, 5)),
        ((4, 3), False, (2, 5)),
        ((2, 2, 3), False, (2, 5)),
        ((2, 3, 6), False, (6, 5)),
        ((2, 3, 6), True, (2, 3, 5)),
        ((6,), True, (5,)),
    ],
)
def test_fully_connected_flattens_unless_it_keeps_axes(shape, keep, out, dynamic):
    inputs = [image(shape, dynamic), weights(5, 6), None if dynamic else weights(5)]
    options = {"keep_num_dims": keep, "fused_activation_function": 1}
    check_operator("FULLY_CONNECTED", inputs, [image(out, dynamic)], options)


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_quantized_fully_connected(axis, shape):
    x, w = T((*shape, 8), "int8", scale=0.02, zero_point=4), int8_weights(5, 8, axis=axis)
    y = T((*shape, 5), "int8", scale=0.04, zero_point=-9)
    check_operator("FULLY_CONNECTED", [x, w, bias_for(x, w, 5)], [y], {"keep_num_dims": True})


@pytest.mark.parametrize(("dtype", "most"), [("int8", 127), ("int4", 7)])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_hybrid_activations_stay_float(dtype, most, shape):
    w, bias = int8_weights(4, 8, axis=0, dtype=dtype, most=most), weights(4)
    check_operator(
        "FULLY_CONNECTED",
        [T((*shape, 8)), w, bias],
        [T((*shape, 4))],
        {"keep_num_dims": True},
        expected=lambda x: x @ real(w).T + bias,
    )


def test_shuffled_float_weights():
    w = weights(32, 3)
    stored = w.reshape(2, 16, 3).transpose(0, 2, 1).reshape(32, 3)
    check_operator(
        "FULLY_CONNECTED",
        [T((2, 3)), stored],
        [T((2, 32))],
        {"weights_format": 127},
        circle=True,
        expected=lambda x: x @ w.T,
    )


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("right", [False, True])
def test_batch_matmul_swaps_and_broadcasts(left, right):
    inputs = [T((2, 1, 4, 3) if left else (2, 1, 3, 4)), T((6, 5, 4) if right else (6, 4, 5))]
    options = {"adjoint_lhs": left, "adjoint_rhs": right}
    check_operator("BATCH_MATMUL", inputs, [T((2, 6, 3, 5))], options)


def test_quantized_batch_matmul():
    a, b = (T((2, 3, 4), "int8", scale=0.02, zero_point=zero) for zero in (3, -5))
    y = T((2, 3, 3), "int8", scale=0.1, zero_point=2)
    check_operator("BATCH_MATMUL", [a, b], [y], {"adjoint_rhs": True})


def test_batch_matmul_of_plain_integers():
    check_operator(
        "BATCH_MATMUL",
        [T((2, 3, 4), "int8"), T((2, 4, 5), "int8")],
        [T((2, 3, 5), "int32")],
        {},
        expected=lambda a, b: a.astype(np.int32) @ b,
    )


X, W = T((2, 6)), weights(5, 6)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "reason"),
    [
        ("FULLY_CONNECTED", [X, W], {"weights_format": 1}, "SHUFFLED4x16INT8"),
        ("FULLY_CONNECTED", [X, W], {"weights_format": 9}, "format 9 is unknown"),
        ("FULLY_CONNECTED", [X, W], {"weights_format": 127}, "a multiple of 16 rows"),
        ("FULLY_CONNECTED", [X, weights(6)], {}, "must be a matrix"),
        ("FULLY_CONNECTED", [X, weights(5, 5)], {}, "rows of 5"),
        ("FULLY_CONNECTED", [X, weights(5, 3)], {"keep_num_dims": True}, "a last axis of 3"),
        ("FULLY_CONNECTED", [X, W, weights(4)], {}, "4 elements for 5"),
        ("BATCH_MATMUL", [X, weights(6)], {}, "ranks 2 and 1"),
        ("BATCH_MATMUL", [X, W], {}, "6 columns cannot multiply one of 5 rows"),
        ("BATCH_MATMUL", [T((2, 2, 6)), T((3, 6, 5))], {}, "do not broadcast"),
    ],
)
def test_refusals(name, inputs, options, reason):
    assert reason in refusal(name, inputs, [T((2, 5))], options, circle=True)
