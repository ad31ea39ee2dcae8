import numpy as np
import pytest
from circle_files import (
    T,
    check_operator,
    refusal,
)

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_with_ties_and_nan(name):
    values = np.array([-1, 0, 2, np.nan])
    check_operator(name, [T((4, 1)), T((4,))], [T((4, 4), "bool")], feeds=[values[:, None], values])


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_are_of_real_values(name):
    a, b = T((3,), "int8", scale=0.5, zero_point=10), T((3,), "int8", scale=0.25)
    check_operator(name, [a, b], [T((3,), "bool")], feeds=[[11, 12, 13], [4, 4, 4]])


@pytest.mark.parametrize("name", ["LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL"])
def test_truth_tables(name):
    inputs = [T((2, 1), "bool"), T((2,), "bool")]
    check_operator(name, inputs, [T((2, 2), "bool")], feeds=[[[0], [1]], [0, 1]])


def test_logical_not():
    check_operator("LOGICAL_NOT", [T((2,), "bool")], [T((2,), "bool")], feeds=[[0, 1]])


@pytest.mark.parametrize("name", ["SELECT", "SELECT_V2"])
@pytest.mark.parametrize("condition", [True, [1, 0, 0], np.eye(3)])
def test_only_select_picks_rows_by_a_vector(name, condition):
    inputs = [T(np.shape(condition), "bool"), T((3, 3)), T((3, 3))]
    x = np.arange(1, 10).reshape(3, 3)
    check_operator(name, inputs, [T((3, 3))], feeds=[condition, x, -x])


@pytest.mark.parametrize(("dtype", "scale"), [("bool", None), ("int16", None), ("int8", 0.1)])
def test_select_v2_broadcasts_any_type(dtype, scale):
    x, y, result = (T(shape, dtype, scale=scale) for shape in [(3, 1), (), (3, 8)])
    check_operator("SELECT_V2", [T((8,), "bool"), x, y], [result], steps=0)


@pytest.mark.parametrize(
    ("name", "inputs", "fault"),
    [
        ("LESS", [T((2,)), T((2,))], "the output is float; it must be bool"),
        ("LOGICAL_NOT", [T((2,))], "the input is float; it must be bool"),
        ("SELECT", [T((2,)), T((2,)), T((2,))], "the condition is float; it must be bool"),
        ("SELECT", [T((3,), "bool"), T((2, 3)), T((2, 3))], "the condition is [3]"),
        ("SELECT", [T((2,), "bool"), T((2,)), T((1,))], "[2] and [1] must be the same"),
        ("SELECT_V2", [T((3,), "bool"), T((2,)), T((2,))], "do not broadcast"),
    ],
)
def test_refusals(name, inputs, fault):
    assert fault in refusal(name, inputs, [T((2,))])
