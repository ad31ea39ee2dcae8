import numpy as np
import pytest
from circle_files import (
    Op,
    Subgraph,
    T,
    check_model,
    check_operator,
    imported,
    model_file,
    refusal,
)
from circle_schema.v0_10 import circle as schema


@pytest.mark.parametrize("dtype", ["int32", "int64", "bool", "float16"])
def test_cast_truncates_and_trusts_the_tensors(dtype):
    wrong = {"in_data_type": 3, "out_data_type": 9}
    check_operator("CAST", [T((5,))], [T((5,), dtype)], wrong, feeds=[[-1.9, -0.5, 0, 0.5, 2.7]])


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_cast_saturates(source, dtype):
    feeds = [[-np.inf, -300, -1.5, 200.7, 300, 40000, np.inf]]
    check_operator("CAST", [T((7,), source)], [T((7,), dtype)], feeds=feeds)


def test_cast_ignores_quantization():
    x, y = T((9,), "uint8", scale=0.1, zero_point=3), T((9,), "int16", scale=0.5)
    check_operator("CAST", [x], [y], steps=0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantize_and_dequantize(dtype):
    quantized = T((32,), dtype, scale=0.01, zero_point=0 if dtype == "int16" else 20)
    check_operator("QUANTIZE", [T((32,))], [quantized])
    check_operator("DEQUANTIZE", [quantized], [T((32,))])


def test_quantize_from_int8_to_uint8():
    x = T((64,), "int8", scale=1 / 256, zero_point=-128)
    check_operator("QUANTIZE", [x], [T((64,), "uint8", scale=1 / 256)], steps=0)


def test_dequantize_per_channel():
    x = T((2, 3), "int8", scale=[0.1, 0.2, 0.4], axis=1)
    check_operator("DEQUANTIZE", [x], [T((2, 3))])


def test_dequantize_from_float16():
    check_operator("DEQUANTIZE", [T((5,), "float16")], [T((5,))])


def test_sparse_float16_weights_become_a_plain_constant():
    def level(size=0, segments=None, indices=None):
        table = schema.DimensionMetadata.DimensionMetadataT()
        table.denseSize = size
        if segments:
            table.format = schema.DimensionType.DimensionType.SPARSE_CSR
            table.arraySegmentsType = table.arrayIndicesType = 1
            table.arraySegments = schema.Int32Vector.Int32VectorT()
            table.arrayIndices = schema.Int32Vector.Int32VectorT()
            table.arraySegments.values, table.arrayIndices.values = segments, indices
        return table

    sparsity = schema.SparsityParameters.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2], [1]
    sparsity.dimMetadata = [level(2), level(segments=[0, 1, 2], indices=[1, 0]), level(2)]
    sparse = T((2, 4), "float16", data=[1, 2, 3, 4], fields={"sparsity": sparsity})
    dense, weights, x, y = T((2, 4), "float16"), T((2, 4)), T((2, 4)), T((2, 4))
    operators = [
        Op("DENSIFY", [sparse], [dense]),
        Op("DEQUANTIZE", [dense], [weights]),
        Op("MUL", [x, weights], [y], {}),
    ]
    main = Subgraph(operators, [x], [y])
    [result] = check_model(main, feeds=[np.ones((2, 4))])
    assert result.tolist() == [[0, 0, 1, 2], [3, 4, 0, 0]]
    assert [node.op for node in imported(model_file(main)).nodes()] == ["Mul"]


@pytest.mark.parametrize(
    ("low", "high", "bits"), [(-0.9, 1.3, 8), (-0.5, 2.5, 2), (0, 3, 2), (-1, 0, 4), (-1, 1, 16)]
)
def test_fake_quant_nudges_its_range_and_rounds_ties_up(low, high, bits):
    options, x = {"min": low, "max": high, "num_bits": bits}, np.linspace(-3, 4, 29)
    check_operator("FAKE_QUANT", [T((29,))], [T((29,))], options, feeds=[x])


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"narrow_range": True}, "narrow_range is not supported"),
        ({"min": 0.5}, "the range is 0.5 to 1"),
        ({"max": 0}, "the range is 0 to 0"),
        ({"max": 1e-44}, "the range is 0 to"),
        ({"max": np.inf}, "the range is 0 to inf"),
        ({"num_bits": 0}, "num_bits is 0"),
    ],
)
def test_fake_quant_refusals(change, fault):
    options = {"min": 0, "max": 1, "num_bits": 8} | change
    assert fault in refusal("FAKE_QUANT", [T((2,))], [T((2,))], options)


@pytest.mark.parametrize(
    ("name", "x", "y", "fault"),
    [
        ("QUANTIZE", T((2,)), T((2,)), "the output has no scale"),
        (
            "DEQUANTIZE",
            T((2,), "int8"),
            T((2,)),
            "the input is int8; it must be a float or quantized",
        ),
        ("DEQUANTIZE", T((2,)), T((2,), "int8", scale=1), "the output is quantized"),
        ("DENSIFY", T((2,)), T((2,)), "constant"),
    ],
)
def test_refusals(name, x, y, fault):
    assert fault in refusal(name, [x], [y])
