import numpy as np
import pytest
from circle_files import T, operator_file
from circle_reading import (
    blockwise_file,
    csr_level,
    dense_level,
    filled,
    first_operator,
    read_error,
    repacked,
    sparse,
    table,
)

from graphmill.ir import DType
from graphmill.ir.tensor import Span


def holding(tensor, *, circle=False, **fields):
    def edit(model):
        filled(model.subgraphs[0].tensors[0], **fields)

    return operator_file("ABS", [tensor], T((1,)), circle=circle, edit=edit)


@pytest.fixture
def operand(tmp_path):
    return lambda content: first_operator(tmp_path, content).inputs[0]


def test_large_weights_stay_in_the_file(operand):
    weights = np.arange(600, dtype=np.float32).reshape(20, 30)
    data = operand(holding(weights)).data
    assert isinstance(data.payload.place, Span)
    np.testing.assert_array_equal(data.array(), weights)


def test_a_buffer_can_lie_unaligned_past_the_flatbuffer(operand, tmp_path):
    weights = np.arange(600, dtype=np.float32)

    def edit(model):
        filled(model.buffers[1], data=None, offset=2001, size=weights.nbytes)

    content = operator_file("ABS", [weights], T((1,)), edit=edit).ljust(2001) + weights.tobytes()
    np.testing.assert_array_equal(operand(content).data.array(), weights)
    assert "buffers: 2400 bytes at offset 2001 lie outside" in read_error(tmp_path, content[:-1])


@pytest.mark.parametrize("circle", [False, True])
@pytest.mark.parametrize(("dtype", "values"), [("int4", [-8, 7, -1]), ("uint4", [15, 0, 3])])
def test_four_bit_values_are_packed(operand, circle, dtype, values):
    data = operand(holding(T((3,), dtype, data=values), circle=circle)).data
    assert (str(data.dtype), data.array().astype(int).tolist()) == (dtype, values)


def test_dynamic_sizes(operand):
    found = operand(holding(T((1, 3), signature=(None, 3))))
    assert (found.shape, found.signature, found.recorded_shape) == ((None, 3), (-1, 3), (1, 3))


def test_what_is_a_constant(operand):
    assert operand(holding(np.zeros((0, 2), np.int32))).data.array().shape == (0, 2)
    assert operand(holding(T((0, 2)))).data is None
    assert operand(holding(T((1,), data=[1], variable=True))).data is None


def test_a_resource_is_no_fault(operand):
    handle = operand(holding(T((), "resource")))
    assert (handle.is_resource, handle.dtype, handle.fault) == (True, DType.UNDEFINED, None)


@pytest.mark.parametrize(
    ("circle", "fields", "fault"),
    [
        (False, {"type": 5}, "has type STRING"),
        (False, {"type": 19}, "has type INT2"),
        (False, {"type": -1}, "has type -1"),
        (True, {"type": -2}, "has type GGML_Q4_0"),
        (True, {"type": 20}, "has type 20"),
        (True, {"compressionType": 1}, "is compressed"),
    ],
)
def test_unsupported_tensors_are_faults_of_their_operators(tmp_path, circle, fields, fault):
    node = first_operator(tmp_path, holding(np.int8([1]), circle=circle, **fields))
    assert list(node.faults()) == [f"tensor 0 ('t0') {fault}, which is not supported"]


def test_an_external_buffer_is_a_fault(operand):
    def edit(model, _):
        filled(model.subgraphs[0].tensors[0], externalBuffer=256, buffer=0)

    assert "in another file" in operand(repacked(holding(np.int8([1])), edit)).fault


def test_only_integers_with_scales_are_quantized(operand):
    ranges = table("QuantizationParameters", min=[0.0], max=[1.0])
    assert operand(holding(T((1,), scale=0.5))).quantization is None
    assert operand(holding(T((1,), "int8"), quantization=ranges)).quantization is None
    found = operand(holding(T((4,), "uint8", scale=0.5, zero_point=128))).quantization
    assert (found.scale.tolist(), found.zero_point.tolist()) == ([0.5], [128])
    assert found.per_tensor


@pytest.mark.parametrize(("shape", "axis"), [((1, 1, 1, 2), 3), ((2,), 0)])
def test_the_channel_axis_of_a_bias_is_0(operand, shape, axis):
    found = operand(holding(T(shape, "int32", scale=[1, 2], axis=3))).quantization
    assert (found.axis, found.per_tensor) == (axis, False)


@pytest.mark.parametrize(
    ("parameters", "fault"),
    [
        ({"scale": 0}, "has scale 0; it must be positive"),
        ({"scale": np.nan}, "not finite"),
        ({"scale": [1, 2]}, "has 2 scales for axis 0 of shape [3, 2]"),
        ({"scale": [1, 2], "axis": 2}, "has 2 scales for axis 2"),
        ({"scale": 1, "zero_point": 128}, "outside the range of int8"),
    ],
)
def test_bad_quantization_is_a_fault(operand, parameters, fault):
    assert fault in operand(holding(T((3, 2), "int8", **parameters))).fault


@pytest.mark.parametrize(
    ("circle", "union", "kind"),
    [(False, 1, "Custom"), (False, 3, "MultiAxis"), (True, 2, "MX")],
)
def test_other_kinds_of_quantization_are_named(operand, circle, union, kind):
    other = table("QuantizationParameters", detailsType=union, details=table("MXQuantization"))
    found = operand(holding(T((1,), "int8"), circle=circle, quantization=other))
    assert f"has {kind}Quantization" in found.fault


@pytest.mark.parametrize("circle", [False, True])
@pytest.mark.parametrize(
    ("zero_points", "real"), [(None, [[0.5, 1, -6]]), (np.int8([1, -1]), [[0, 0.5, -4]])]
)
def test_blockwise_quantization(operand, circle, zero_points, real):
    scales = np.float16([[0.5, 2]])
    found = operand(blockwise_file([[1, 2, -3]], scales, zero_points, is_circle=circle))
    blocks = found.quantization
    assert (blocks.axis, blocks.block_size, blocks.scale.dtype) == (1, 2, np.float32)
    assert blocks.real(found.data.array()).tolist() == real


def test_bad_blocks(operand, tmp_path):
    def edit(model, _):
        filled(model.subgraphs[0].tensors[0].quantization.details, blockShape=[1, 2])

    one = np.float16([1])
    assert "block_shape" in operand(repacked(blockwise_file([1, 2], one), edit)).fault
    assert "needs 2 constant scales" in operand(blockwise_file([1, 2, 3], one)).fault
    assert "blocks of 0" in read_error(tmp_path, blockwise_file([1, 2], one, size=0))


MATRIX = [[1, 0, 2, 3], [0, 4, 0, 0], [0, 0, 5, 0], [0, 0, 0, 6]]


@pytest.mark.parametrize("kind", ["Int32Vector", "Uint16Vector", "Uint8Vector"])
def test_sparse_rows(operand, kind):
    levels = [dense_level(4), csr_level([0, 3, 4, 5, 6], [0, 2, 3, 1, 2, 3], kind)]
    found = operand(holding(sparse((4, 4), [1, 2, 3, 4, 5, 6], levels, dtype="float16")))
    assert (found.data.dtype, found.data.array().tolist()) == (DType.FLOAT16, MATRIX)


def test_sparse_columns(operand):
    levels = [dense_level(4), csr_level([0, 1, 2, 4, 6], [0, 1, 0, 2, 0, 3])]
    found = operand(holding(sparse((4, 4), [1, 4, 2, 5, 3, 6], levels, order=[1, 0])))
    assert found.data.array().tolist() == MATRIX


def test_sparse_blocks(operand):
    levels = [dense_level(2), csr_level([0, 2, 3], [0, 1, 1]), dense_level(2), dense_level(2)]
    values = [1, 0, 0, 4, 2, 3, 0, 0, 5, 0, 0, 6]
    found = operand(holding(sparse((4, 4), values, levels, blocks=[0, 1])))
    assert found.data.array().tolist() == MATRIX


@pytest.mark.parametrize(
    ("shape", "levels", "fault"),
    [
        ((2, 2), [dense_level(2), csr_level([0, 1, 2], [0, 2])], "an index lies outside"),
        ((2, 2), [dense_level(2), csr_level([0, 3, 2], [0, 1])], "its segments do not divide"),
        ((2, 2), [dense_level(2), csr_level([0, 1, 1], [0])], "name 1 values, but it has 2"),
        ((2, 2), [dense_level(3), dense_level(2)], "it has size 3, but its axis has 2"),
        ((2, 2), [dense_level(2)], "do not walk each axis"),
        ((2**31 - 1,), [csr_level([0, 2], [0, 1])], "out of all proportion"),
    ],
)
def test_bad_sparsity(tmp_path, shape, levels, fault):
    assert fault in read_error(tmp_path, holding(sparse(shape, [1, 2], levels)))
