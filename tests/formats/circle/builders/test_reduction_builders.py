import numpy as np
import pytest
from circle_files import (
    T,
    check_operator,
    refusal,
)
from circle_schema.v0_10 import circle as schema

REDUCTIONS = [
    *((name, "float32") for name in ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]),
    ("MEAN", "int32"),
    ("REDUCE_ANY", "bool"),
    ("REDUCE_ALL", "bool"),
]


@pytest.mark.parametrize(("name", "dtype"), REDUCTIONS)
@pytest.mark.parametrize(
    ("axes", "keep", "shape"),
    [([2, -1, 0], True, (1, 5, 1)), (-1, False, (2, 5)), ([], False, (2, 5, 2))],
)
def test_axes_can_repeat_be_a_scalar_or_be_none(name, dtype, axes, keep, shape):
    inputs = [T((2, 5, 2), dtype), np.array(axes, np.int32)]
    check_operator(name, inputs, [T(shape, dtype)], {"keep_dims": keep})


def test_a_scalar_reduces_to_itself():
    check_operator("SUM", [T(()), np.int32([0])], [T(())], {})


@pytest.mark.parametrize(("name", "expected"), [("REDUCE_ANY", np.any), ("REDUCE_ALL", np.all)])
def test_truth_of_no_elements(name, expected):
    x = T((2, 1), "bool", signature=(2, None))
    check_operator(
        name,
        [x, np.int32([1])],
        [T((2,), "bool")],
        {},
        feeds=[np.zeros((2, 0))],
        expected=lambda x: expected(x, axis=1),
    )


@pytest.mark.parametrize("name", ["MEAN", "SUM"])
def test_quantized_reductions_rescale(name):
    x, y = T((1, 3, 3, 8), "int8", scale=0.02, zero_point=9), T((1, 8), "int8", scale=0.05)
    check_operator(name, [x, np.int32([1, 2])], [y], {})


def test_the_scale_of_int32_is_ignored():
    inputs = [T((4,), "int32", scale=0.1), np.int32([0])]
    check_operator("SUM", inputs, [T((), "int32", scale=1)], {}, feeds=[[1, 20, 30, 9]], steps=0)


@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize(
    ("x", "axis", "dtype"),
    [
        (T((2, 4)), -1, "int32"),
        (T((2, 4), "int8", scale=0.1), [1], "int64"),
        (T((2, 4), "bool"), [1], "int32"),
    ],
)
def test_the_first_of_ties_is_the_extreme(name, x, axis, dtype):
    options = {"output_type": getattr(schema.TensorType.TensorType, dtype.upper())}
    feeds = [[[0, 1, 1, 0], [1, 0, 0, 1]]]
    check_operator(name, [x, np.array(axis, np.int32)], [T((2,), dtype)], options, feeds=feeds)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(exclusive, reverse):
    options = {"exclusive": exclusive, "reverse": reverse}
    check_operator("CUMSUM", [T((3, 4)), np.array(-1, np.int32)], [T((3, 4))], options)


def test_cumsum_along_a_computed_axis():
    inputs, feeds = [T((2, 2), "int64"), T((1,), "int32")], [[[1, 2], [3, 4]], [0]]
    check_operator("CUMSUM", inputs, [T((2, 2), "int64")], {}, feeds=feeds)


@pytest.mark.parametrize(
    ("name", "axes", "fault"),
    [
        ("MEAN", T((1,), "int32"), "constant"),
        ("SUM", np.int32([0, -3]), "axis -3 is out of range for rank 2"),
        ("SUM", np.float32([0]), "the axis is float; it must be int32 or int64"),
        ("CUMSUM", np.int32([0, 1]), "the axis is [2]; it must have one element"),
        ("ARG_MAX", np.int32([0]), "the output is float; it must be int32 or int64"),
        ("REDUCE_ANY", np.int32([0]), "the input is float; it must be bool"),
    ],
)
def test_refusals(name, axes, fault):
    assert fault in refusal(name, [T((2, 3)), axes], [T((3,))])
