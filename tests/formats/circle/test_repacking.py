import struct

import numpy as np
import pytest
from circle_files import T, operator_file, run_litert
from circle_reading import blockwise_file, filled, first_operator, table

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


@pytest.mark.parametrize("circle", [False, True])
def test_a_buffer_can_lie_past_the_flatbuffer(tmp_path, circle):
    def move_out(model):
        buffer = model.buffers[1]
        buffer.data, buffer.offset, buffer.size = None, 1024, X.nbytes

    content = operator_file("ADD", [T((1, 3)), X], [T((1, 3))], {}, circle=circle, edit=move_out)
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


def test_that_builtin_keeps_weights_from_past_the_flatbuffer():
    def move_out(model):
        filled(model.buffers[1], data=None, offset=1024, size=X.nbytes)

    operands = [T((1, 1, 1, 3)), X[None, None], np.float32([0])], [T((1, 1, 1, 1))]
    options = struct.pack("<3i", 1, 1, 1)
    content = operator_file(
        "Convolution2DTransposeBias", *operands, custom_options=options, edit=move_out
    )
    content = without_mediapipe(content.ljust(1024, b"\0") + X.tobytes())
    assert run_litert(content, [[X[None, None]]])[0][0].item() == 14


def test_a_depthwise_convolution_gets_a_bias(tmp_path):
    inputs = [T((1, 1, 1, 3)), X[None, None], None]
    options = {"stride_w": 1, "stride_h": 1, "depth_multiplier": 1}
    content = operator_file("DEPTHWISE_CONV_2D", inputs, [T((1, 1, 1, 3))], options, circle=True)
    assert np.array_equal(run(tmp_path, content, X[None, None])[0, 0], X * X)


def test_a_quantized_convolution_gets_a_bias(tmp_path):
    x, y = (T((1, 1, 1, 2), "int8", scale=1) for _ in range(2))
    weights = T((2, 1, 1, 2), "int8", data=[1, 2, 3, 4], scale=[1, 2])
    options = {"stride_w": 1, "stride_h": 1}
    content = operator_file("CONV_2D", [x, weights], [y], options, circle=True)
    assert run(tmp_path, content, np.ones((1, 1, 1, 2), np.int8)).ravel().tolist() == [3, 14]


def as_tflite(tmp_path, content):
    (path := tmp_path / "model").write_bytes(content)
    node = first_operator(tmp_path, repack(path))
    assert not node.file.is_circle
    return node


def test_types_and_blocks_get_the_numbers_of_tflite(tmp_path):
    content = operator_file("ABS", T((2,), "uint4"), T((2,)), circle=True)
    assert str(as_tflite(tmp_path, content).inputs[0].dtype) == "uint4"
    content = blockwise_file([[1, 2]], np.float16([3]), is_circle=True)
    assert as_tflite(tmp_path, content).inputs[0].quantization.block_size == 2


def test_custom_options_past_the_flatbuffer_move_inside(tmp_path):
    def move_out(model):
        node = model.subgraphs[0].operators[0]
        filled(node, largeCustomOptionsOffset=1024, largeCustomOptionsSize=3)

    content = operator_file("Mine", [], T((1,)), circle=True, edit=move_out).ljust(1024) + b"xyz"
    assert as_tflite(tmp_path, content).custom_options == b"xyz"


def test_an_unused_code_of_circle_alone_is_dropped(tmp_path):
    def add_code(model):
        model.operatorCodes.append(table("OperatorCode", deprecatedBuiltinCode=-2, builtinCode=-2))

    content = operator_file("NEG", T((1, 3)), T((1, 3)), circle=True, edit=add_code)
    assert np.array_equal(run(tmp_path, content, X), -X)
