import struct

import numpy as np
import pytest
from circle_files import T, operator_file, run_litert

from graphmill.formats.circle.repacking import repack, without_mediapipe

ROWS = np.arange(96, dtype=np.float32).reshape(32, 3)
X = np.float32([[1, 2, 3]])


def run(tmp_path, content, feed):
    (path := tmp_path / "model").write_bytes(content)
    return run_litert(repack(path), [[feed]])[0][0]


def test_a_convolution_gets_a_bias(tmp_path):
    inputs = [T((1, 1, 1, 3)), ROWS.reshape(32, 1, 1, 3), None]
    options = {"stride_w": 1, "stride_h": 1}
    content = operator_file("CONV_2D", inputs, [T((1, 1, 1, 32))], options, circle=True)
    assert np.array_equal(run(tmp_path, content, X[None, None])[0, 0], X @ ROWS.T)


def test_shuffled_weights_are_put_in_order(tmp_path):
    inputs = [T((1, 3)), ROWS.reshape(2, 16, 3).transpose(0, 2, 1).reshape(32, 3), None]
    options = {"weights_format": 127}
    content = operator_file("FULLY_CONNECTED", inputs, [T((1, 32))], options, circle=True)
    assert np.array_equal(run(tmp_path, content, X), X @ ROWS.T)


def test_a_buffer_past_the_flatbuffer_moves_inside(tmp_path):
    def move_out(model):
        buffer = model.buffers[1]
        buffer.data, buffer.offset, buffer.size = None, 1024, X.nbytes

    content = operator_file("ADD", [T((1, 3)), X], [T((1, 3))], {}, circle=True, edit=move_out)
    assert np.array_equal(run(tmp_path, content.ljust(1024, b"\0") + X.tobytes(), X), 2 * X)


def test_the_axis_of_a_bias_is_repaired(tmp_path):
    x, y = (T((1, 1, 1, 2), "int8", scale=1) for _ in range(2))
    weights = T((1, 1, 1, 2), "int8", data=[2, 3], scale=[1, 1], axis=3)
    bias = T((2,), "int32", data=[10, 20], scale=[1, 1], axis=3)
    options = {"stride_w": 1, "stride_h": 1, "depth_multiplier": 1}
    content = operator_file("DEPTHWISE_CONV_2D", [x, weights, bias], [y], options)
    assert run(tmp_path, content, np.ones((1, 1, 1, 2), np.int8)).ravel().tolist() == [12, 23]


@pytest.mark.parametrize(("padding", "out"), [(1, (8, 9)), (2, (9, 10))])
def test_the_plain_kernels_get_a_builtin_for_mediapipes_operator(padding, out):
    rng = np.random.default_rng(0)
    w, bias, x = (rng.random(shape, np.float32) for shape in [(3, 3, 4, 2), 3, (1, 4, 3, 2)])
    content = operator_file(
        "Convolution2DTransposeBias",
        [T(x.shape), w, bias],
        [T((1, *out, 3))],
        custom_options=struct.pack("<3i", padding, 3, 2),
    )
    [[plain]] = run_litert(without_mediapipe(content), [[x]])
    [[wanted]] = run_litert(content, [[x]], xnnpack=True)
    np.testing.assert_allclose(plain, wanted, rtol=1e-5)
