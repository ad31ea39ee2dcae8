"""A bad file gets one line that names the cause."""

import random

import onnx
import pytest
from onnx import TensorProto, helper
from round_trips import dense_model, kitchen_sink, parse

from graphmill.formats.onnx import from_proto, read_model, write_model
from graphmill.ir import ModelError

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
GOOD = dense_model().SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "m.onnx is empty"),
        (LFS, 'm.onnx is a Git LFS pointer, not a model; run "git lfs pull"'),
        (GOOD[: len(GOOD) // 2], "m.onnx is truncated"),
        (GOOD[:-6], "imports no opset; it may be truncated"),
        (b"<!DOCTYPE html><html>Not found</html>", "m.onnx is not an ONNX model"),
        (b"PK\x03\x04" + bytes(5000), "m.onnx is not an ONNX model"),
        (bytes(5000), "m.onnx is not an ONNX model"),
        (b"\x08\x01", "m.onnx is not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_not_a_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read_model(tmp_path / "m.onnx")


def test_not_a_file(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read m\.onnx: No such file"):
        read_model(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="is not a file"):
        read_model(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float x) => (float y) { y = Add(x, z) }", 'node "Add -> y" reads "z", which nothing'),
        ("(float x) => (float y) { z = Neg(x) }", 'nothing defines the output "y"'),
        ("(float x) => (float y) { y = Neg(x) y = Abs(x) }", 'value "y" is defined twice'),
        ("(float x) => (float x) { x = Neg(x) }", 'value "x" is defined twice'),
        ("(float x, float x) => (float x) { }", 'value "x" is defined twice'),
        ("() => (float w) <float w = {1}, float w = {2}> { }", 'value "w" is defined twice'),
        ("(float x) => (float y) { y = Add(x, z) z = Neg(y) }", "the graph has a cycle"),
        ("(float x) => (float y) { y = Elu<alpha = 1.0, alpha = 2.0>(x) }", "two attributes"),
    ],
)
def test_broken_graphs(text, message):
    with pytest.raises(ModelError, match=message):
        from_proto(parse("g " + text))


def test_a_bodys_values_are_not_visible_outside():
    text = """g (bool c) => (bool y) {
        z = If(c) <then_branch = t () => (bool r) { r = Not(c) },
                   else_branch = e () => (bool s) { s = Not(c) }>
        y = Not(r)
    }"""
    with pytest.raises(ModelError, match='reads "r", which nothing defines'):
        from_proto(parse(text))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, r"holds 8 bytes, but float\[3\] takes 12"),
        ({"dims": [3], "raw_data": bytes(4000)}, "holds 4000 bytes"),
        ({"dims": [3], "float_data": [1] * 1000}, "holds 4000 bytes"),
        ({"dims": [3]}, "holds 0 bytes"),
        ({"dims": [3], "data_type": TensorProto.INT64, "int64_data": [1]}, "holds 8 bytes"),
        ({"dims": [3], "data_type": TensorProto.STRING, "string_data": [b"a"]}, "holds 1 strings"),
        ({"dims": [2000], "int64_data": [1] * 2000}, "is float, but holds data of another type"),
        ({"dims": [-1, -1], "raw_data": bytes(4)}, "has the negative shape"),
        ({"dims": [0, 2**62]}, "has the impossible shape"),
        ({"data_type": 99}, "has the unknown element type 99"),
        ({"data_type": 0}, "has no element type"),
        ({"segment": {"begin": 0, "end": 1}}, "is split into segments"),
    ],
)
def test_broken_tensors(tmp_path, fields, message):
    model = dense_model()
    model.graph.initializer.add(**{"name": "bad", "data_type": TensorProto.FLOAT, **fields})
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=f'"bad" {message}'):
        read_model(tmp_path / "m.onnx")


def test_an_unknown_element_type_in_the_interface():
    model = dense_model()
    model.graph.input.append(helper.make_tensor_value_info("z", 99, [1]))
    with pytest.raises(ModelError, match='"z" has the unknown element type 99'):
        from_proto(model)


def test_random_damage_gives_a_model_or_a_model_error(tmp_path):
    good, rng, refused = kitchen_sink().SerializeToString(), random.Random(0), 0
    # The weights take most of the file, and any bytes are good weights.
    places = [i for i in range(len(good) - 8) if sum(b < 128 for b in good[i : i + 8]) >= 7]
    for _ in range(150):
        damaged = bytearray(good)
        damaged[rng.choice(places)] = rng.randrange(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            write_model(read_model(tmp_path / "m.onnx", infer=False), tmp_path / "out.onnx")
        except ModelError:
            refused += 1
    assert 0 < refused < 150


def test_a_name_cannot_break_the_line():
    model = dense_model()
    model.graph.output[0].name = "two\nlines\x1b"
    with pytest.raises(ModelError) as caught:
        from_proto(model)
    assert str(caught.value) == r'nothing defines the output "two\nlines\x1b"'


def test_a_dangling_link_names_what_is_missing(tmp_path):
    (tmp_path / "m.onnx").symlink_to("blobs/0f3a")
    with pytest.raises(ModelError, match='is a link to "blobs/0f3a", which is missing'):
        read_model(tmp_path / "m.onnx")
