import numpy as np
import pytest
from circle_files import T, check_operator, imported, operator_file, refusal


def ints(values):
    return np.array(values, np.int32)


def one_hot(dtype="float32"):
    return [T((2, 2), "int32"), ints(3), np.array(5, dtype), np.array(0, dtype)]


@pytest.mark.parametrize(
    ("axis", "shape", "dtype"),
    [(-1, (2, 2, 3), "float32"), (0, (3, 2, 2), "bool"), (1, (2, 3, 2), "int8")],
)
def test_one_hot_of_an_index_out_of_range_is_all_off(axis, shape, dtype):
    feeds = [[[0, -1], [2, 3]]]
    [y] = check_operator("ONE_HOT", one_hot(dtype), [T(shape, dtype)], {"axis": axis}, feeds=feeds)
    assert np.count_nonzero(y) == 2


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_scatter_adds_at_repeated_indices(dtype):
    inputs = [ints([[2], [0], [2]]), T((3, 2), dtype), ints([4, 2])]
    check_operator("SCATTER_ND", inputs, [T((4, 2), dtype)])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_segment_sum_has_rows_up_to_the_last_id(dtype):
    inputs, output = [T((4, 2), dtype), T((4,), "int32")], T((1, 2), dtype, signature=(None, 2))
    feeds = [np.arange(8).reshape(4, 2), [0, 0, 1, 1]]
    [y] = check_operator("SEGMENT_SUM", inputs, [output], feeds=feeds)
    assert y.tolist() == [[2, 4], [10, 12]]


def test_no_segments_give_no_rows():
    inputs = [T((1, 2), signature=(None, 2)), T((1,), "int32", signature=(None,))]
    checks = {"feeds": [np.zeros((0, 2)), []], "expected": lambda x, ids: x}
    check_operator("SEGMENT_SUM", inputs, [T((1, 2), signature=(None, 2))], **checks)


def test_sums_avoid_the_kernel_whose_threads_lose_updates():
    for name, inputs in (
        ("SEGMENT_SUM", [T((2,)), ints([0, 0])]),
        ("SCATTER_ND", [ints([[0], [0]]), T((2,)), ints([1])]),
    ):
        model = imported(operator_file(name, inputs, [T((1,))]))
        assert "ScatterND" not in {node.op for node in model.nodes()}


@pytest.mark.parametrize(
    ("indices", "shape", "values", "dtype"),
    [
        (3, (5,), (), "float32"),
        ([1, 3], (5,), (), "int8"),
        ([1, 3], (5,), (2,), "int32"),
        ([[0, 1], [1, 2]], (2, 3), (2,), "float32"),
    ],
)
def test_sparse_to_dense_takes_indices_of_any_rank(indices, shape, values, dtype):
    inputs = [ints(indices), ints(shape), T(values, dtype), np.array(-1, dtype)]
    check_operator("SPARSE_TO_DENSE", inputs, [T(shape, dtype)], {"validate_indices": False})


def test_nan_stays_on_the_diagonal():
    feeds = [[[np.nan, 1], [np.inf, 2]]]
    [y] = check_operator("MATRIX_DIAG", [T((2, 2))], [T((2, 2, 2))], feeds=feeds)
    assert np.isnan(y).sum() == 1


def test_diagonal_of_a_dynamic_size():
    x, y = T((1,), "int8", signature=(None,)), T((1, 1), "int8", signature=(None, None))
    check_operator("MATRIX_DIAG", [x], [y], feeds=[[1, -2, 3]])


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 4), "float32"), ((2, 4, 3), "int8")])
def test_set_diagonal_of_a_matrix_that_is_not_square(shape, dtype):
    check_operator("MATRIX_SET_DIAG", [T(shape, dtype), T((2, 3), dtype)], [T(shape, dtype)])


@pytest.mark.parametrize(
    ("name", "inputs", "options", "reason"),
    [
        ("ONE_HOT", one_hot(), {"axis": 3}, "axis 3 is out of range"),
        ("ONE_HOT", one_hot("int32"), None, "(the on value) is int32"),
        ("SCATTER_ND", [ints([[0]]), T((2,)), ints([4])], None, "it must be [1]"),
        ("SCATTER_ND", [ints([[0, 0]]), T((1,)), ints([4])], None, "2 coordinates"),
        ("SEGMENT_SUM", [T((4,)), ints([0, 1])], None, "it must be [4]"),
        ("SPARSE_TO_DENSE", [ints([1]), ints([2, 2]), T(()), T(())], None, "it must be [?,2]"),
        ("SPARSE_TO_DENSE", [ints([1]), ints([4]), T((2,)), T(())], None, "[] or [1]"),
        ("MATRIX_SET_DIAG", [T((4,)), T((1,))], None, "at least 2"),
        ("MATRIX_SET_DIAG", [T((2, 3)), T((3,))], None, "it must be [2]"),
    ],
)
def test_refusals(name, inputs, options, reason):
    assert reason in refusal(name, inputs, [T((4,))], options)
