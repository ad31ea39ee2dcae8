"""The scanner takes a file as protobuf does, also in encodings that no writer emits."""

import io

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from round_trips import parse

from graphmill.formats.onnx import read_model, wire
from graphmill.formats.onnx.tensors import tensors_of
from graphmill.ir import ModelError
from graphmill.ir.census import all_tensors

VALUES = np.arange(400, dtype=np.float32)
HEAD = TensorProto(name="w", dims=[400], data_type=TensorProto.FLOAT).SerializeToString()
EMPTY = parse("g () => (float[400] w) { }").SerializeToString()


def field(number, *content):
    return wire.join(wire.delimited(number, list(content)))


RAW, FLOATS = field(wire.RAW_DATA, VALUES.tobytes()), field(wire.FLOAT_DATA, VALUES.tobytes())


def initializer(*content):
    return EMPTY + field(7, field(5, HEAD, *content))


def constant(*parts):
    node = helper.make_node("Constant", [], ["w"]).SerializeToString()
    attribute = onnx.AttributeProto(name="value", type="TENSOR").SerializeToString()
    return EMPTY + field(7, field(1, node, field(5, attribute, *(field(5, p) for p in parts))))


def group(*content):
    return b"\x7b" + b"".join(content) + b"\x7c"


@pytest.mark.parametrize(
    "content",
    [
        initializer(RAW, group(field(wire.RAW_DATA, bytes(1600)), group())),
        initializer(RAW) + group(field(7, b"\xff" * 2000)),
        initializer(field(wire.RAW_DATA, bytes(1600)), RAW),
        constant(
            HEAD + field(wire.FLOAT_DATA, VALUES[:300].tobytes()),
            field(wire.FLOAT_DATA, VALUES[300:].tobytes()),
        ),
        constant(HEAD + field(wire.RAW_DATA, bytes(1600)), RAW),
    ],
    ids=["group in a tensor", "group in a model", "data twice", "merged", "replaced"],
)
def test_odd_encodings(tmp_path, content):
    [tensor] = tensors_of(onnx.ModelProto.FromString(content))
    np.testing.assert_array_equal(numpy_helper.to_array(tensor), VALUES)
    (tmp_path / "m.onnx").write_bytes(content)
    [read] = all_tensors(read_model(tmp_path / "m.onnx"))
    np.testing.assert_array_equal(read.array(), VALUES)


def test_an_empty_field_does_not_hide_the_data_before_it():
    content = initializer(FLOATS, field(wire.RAW_DATA))
    pieces = wire.swap_payloads(io.BytesIO(content), len(content), lambda _: (wire.RAW_DATA, b"!"))
    assert onnx.ModelProto.FromString(wire.join(pieces)) == onnx.ModelProto.FromString(content)


def test_a_length_with_more_digits_than_protobuf_reads(tmp_path):
    content = initializer(b"\x4a\xc0\x8c\x80\x80\x80\x00", VALUES.tobytes())
    with pytest.raises(DecodeError):
        onnx.ModelProto.FromString(content)
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="is not an ONNX model"):
        read_model(tmp_path / "m.onnx")


def test_a_stray_field_of_an_attribute_hides_no_tensor():
    node = helper.make_node("Mystery", [], ["w"], tensors=[TensorProto(name="listed")])
    node.attribute[0].t.name = "stray"
    model = onnx.ModelProto(graph={"node": [node]})
    assert {tensor.name for tensor in tensors_of(model)} == {"listed", "stray"}
