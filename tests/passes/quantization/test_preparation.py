import numpy as np
import onnxruntime as ort
import pytest
from single_pass import operators, run_pass

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import POTTransformations
from graphmill.passes.quantization.layers import find_layers
from graphmill.testing.text import parse_proto

LSTM = """g (float[5,N,3] x) => (float[5,1,N,4] y) <float[1,16,3] w, float[1,16,4] r> {
    y = LSTM<hidden_size = 4>(x, w, r)
}"""


def prepared(text, shape, **options):
    source = parse_proto(text)
    model = from_proto(source)
    run_pass(POTTransformations, model, **options)
    feed = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    before, after = (
        ort.InferenceSession(proto.SerializeToString()).run(None, feed)[0]
        for proto in (source, to_proto(model))
    )
    assert after == pytest.approx(before, abs=1e-5)
    return model


def test_the_weights_of_an_lstm_feed_matmuls():
    model = prepared(LSTM, (5, 2, 3), recurrent=True)
    assert "LSTM" not in operators(model)
    assert sum(layer.weight.size for layer in find_layers(model)) == 16 * 3 + 16 * 4


def test_an_lstm_stays_unless_asked():
    assert operators(prepared(LSTM, (5, 2, 3))) == ["LSTM"]


def test_an_einsum_and_its_scale_become_one_layer():
    text = """g (float[N,5,3] x) => (float[N,5,4] y) <float[4,3] w, float[4] c> {
        p = Einsum<equation = "btk,nk->btn">(x, w)
        y = Mul(p, c)
    }"""
    model = prepared(text, (2, 5, 3))
    assert operators(model) == ["MatMul"]
    assert [layer.shape for layer in find_layers(model)] == [(3, 4)]
