import onnx
import pytest

from graphmill.runtime.errors import RunError
from graphmill.runtime.executed import ExecutedLayer, executed_layers
from graphmill.testing import parse_proto

QUANTIZED = """g (float[1,4,5,5] x) => (float[1,4,5,5] y, float[1,4,5,5] other)
    <int8[4,4,1,1] w, float[4,4,1,1] v, float s = {0.1}, uint8 z = {128}, int8 zw = {0}> {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        wd = DequantizeLinear(w, s, zw)
        [first] c = Conv(d, wd)
        cq = QuantizeLinear(c, s, z)
        y = DequantizeLinear(cq, s, z)
        [second] f = Conv(x, v)
        other = Relu(f)
    }"""


def layers_of(text, tmp_path):
    onnx.save(parse_proto(text), tmp_path / "model.onnx")
    return executed_layers(tmp_path / "model.onnx")


def test_fused_and_float_layers_are_told_apart(tmp_path):
    assert set(layers_of(QUANTIZED, tmp_path)) == {
        ExecutedLayer("first", "QLinearConv", True),
        ExecutedLayer("second", "FusedConv", False),
    }
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_large_model_and_the_name_of_a_fused_product(tmp_path):
    text = """g (float[2,1100] x) => (float[2,1000] y) <float[1100,1000] w, float[1000] b> {
        [dense] p = MatMul(x, w)
        y = Add(p, b)
    }"""
    assert layers_of(text, tmp_path) == [ExecutedLayer("dense", "Gemm", False)]


def test_bodies_count(tmp_path):
    text = """g (bool c, float[2,2] x) => (float[2,2] y) {
        y = If(c) <
            then_branch = a () => (float[2,2] p) { p = MatMul(x, x) },
            else_branch = b () => (float[2,2] r) { r = Relu(x) }
        >
    }"""
    assert [layer.kernel for layer in layers_of(text, tmp_path)] == ["MatMul"]


def test_a_file_that_does_not_load(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"no model")
    with pytest.raises(RunError):
        executed_layers(tmp_path / "model.onnx")
