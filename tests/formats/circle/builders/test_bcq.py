import numpy as np
import pytest
from circle_files import T, file_refusal, operator_file, run_imported

from graphmill.formats.circle.builders.bcq import ASSUMPTION, assuming_bcq_layout
from graphmill.formats.circle.registry import default_registry

WIDTH = 40
CLUSTERS = np.array([[2, 2], [3, 1]], np.int32)
ROW_OF_PLANE = [0, 0, 1, 1, 2, 2, 2]
SCALES = np.arange(1, 8, dtype=np.float32)
BINARY = np.random.default_rng(0).integers(-(2**31), 2**31, (7, 2), np.int32)
BIAS = np.array([1, -2, 3], np.float32)


@pytest.fixture
def registry():
    return assuming_bcq_layout(default_registry())


@pytest.fixture
def matrix():
    matrix = np.zeros((3, WIDTH))
    for row, scale, words in zip(ROW_OF_PLANE, SCALES, BINARY.tolist(), strict=True):
        matrix[row] += [scale if words[k // 32] >> k % 32 & 1 else -scale for k in range(WIDTH)]
    return matrix


def fully_connected(bias=BIAS, clusters=CLUSTERS, width=WIDTH, scales=SCALES):
    options = {"weights_hidden_size": width, "fused_activation_function": 1}
    inputs = [T((WIDTH, 3)), scales, BINARY, bias, clusters]
    return operator_file("BCQ_FULLY_CONNECTED", inputs, [T((3, 3))], options, circle=True)


def gather(axis=0):
    inputs, output = [SCALES, BINARY, T((2,), "int32"), CLUSTERS], (3, 2) if axis else (2, WIDTH)
    options = {"input_hidden_size": WIDTH, "axis": axis}
    return operator_file("BCQ_GATHER", inputs, [T(output)], options, circle=True)


@pytest.mark.usefixtures("registry")
def test_both_are_refused_unless_the_assumption_is_accepted():
    for name, content in (("BCQ_FULLY_CONNECTED", fully_connected()), ("BCQ_GATHER", gather())):
        message = file_refusal(content)
        assert name in message
        assert ASSUMPTION in message


@pytest.mark.parametrize("bias", [BIAS, None])
def test_the_batch_is_the_last_axis(registry, matrix, bias):
    x, warnings = np.random.default_rng(1).normal(size=(WIDTH, 3)).astype(np.float32), []
    [[y]] = run_imported(fully_connected(bias), [[x]], registry=registry, warnings=warnings)
    expected = matrix @ x + (0 if bias is None else bias[:, None])
    np.testing.assert_allclose(y, np.maximum(expected, 0), atol=1e-3)
    assert ASSUMPTION in warnings[0]


@pytest.mark.parametrize("axis", [0, 1])
def test_gather(registry, matrix, axis):
    [[y]] = run_imported(gather(axis), [[np.array([2, 0], np.int32)]], registry=registry)
    np.testing.assert_array_equal(y, matrix.take([2, 0], axis))


def test_refusals(registry):
    for content, reason in (
        (gather(2), "must be 0 or 1"),
        (fully_connected(width=0), "at least 1"),
        (fully_connected(width=65), "it must be [7,3]"),
        (fully_connected(clusters=-CLUSTERS), "positive"),
        (fully_connected(clusters=CLUSTERS[:1]), "it must be [4]"),
        (fully_connected(scales=T((7,))), "must be constant"),
        (fully_connected(bias=BIAS[:2]), "it must be [3]"),
    ):
        assert reason in file_refusal(content, registry=registry)
