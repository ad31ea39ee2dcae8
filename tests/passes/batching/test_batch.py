import numpy as np
import onnxruntime
import pytest

from graphmill import optimize_model
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import ModelError
from graphmill.passes import Manager, PassRefused
from graphmill.passes.batching import rows
from graphmill.passes.batching.batch import FindBatch, MimicSetBatchSize, SetBatchSize
from graphmill.passes.batching.freeing import RULES
from graphmill.passes.batching.smart_reshape import SmartReshape
from graphmill.testing import parse_proto

HEADS = """g (float[1,2,3,4] x) => (float[2,3,4] y) <int64[3] s = {2,3,4}, float[2,3,4] c>
    { r = Reshape(x, s)  y = Add(r, c) }"""
LSTM = """g (float[5,1,3] x) => (float[5,1,1,2] y) <float[1,8,3] w, float[1,8,2] r, float[1,1,2] h>
    { y = LSTM<hidden_size=2>(x, w, r, , , h) }"""
INDEX = """g (float[1,3] x) => (float[1,2] y) <int64[1] s = {3}, int64[1,2] i = {2,0}>
    { f = Reshape(x, s)  y = Gather(f, i) }"""


def run(text, kind, **options):
    model, manager = from_proto(parse_proto(text)), Manager()
    manager.register_pass(kind, **options)
    manager.run_passes(model)
    return model


@pytest.mark.parametrize("batch", [4, "dynamic"])
@pytest.mark.parametrize("text", [HEADS, LSTM, INDEX], ids=["heads", "lstm", "index"])
def test_a_batch_equals_single_runs(text, batch):
    _, result = optimize_model(parse_proto(text), batch=batch)
    assert (result.status.value, result.disabled_rules) == ("verified", [])


@pytest.mark.parametrize("node", ["Softmax<axis=0>(x)", "ReduceSum(x)", "Concat<axis=0>(x, x)"])
def test_mixing_rows_is_refused(node):
    with pytest.raises(PassRefused, match=r"node .* would mix"):
        run(f"g (float[1,3] x) => (float[?,?] y) {{ y = {node} }}", SetBatchSize, batch=4)


def test_rows_get_their_own_padding():
    assert [rows._varied(np.ones((1, 12), int), row).sum() for row in (1, 2)] == [8, 6]


def test_a_time_major_batch_is_axis_1():
    assert run(LSTM, FindBatch).inputs[0].marks["batch"] == 1


def test_merged_heads_follow_the_batch():
    assert run(HEADS, SetBatchSize, batch=4).outputs[0].shape == (8, 3, 4)
    nodes = run(HEADS, MimicSetBatchSize).nodes()
    assert next(n for n in nodes if n.op == "Reshape").ints("shape") == (-1, 3, 4)


def test_a_pooled_classifier_takes_larger_images():
    text = """g (float[1,2,4,4] x) => (float[1,2,1] y) <int64[3] s = {1,2,16}, int64[1] a = {2}>
        { r = Reshape(x, s)  y = ReduceMean(r, a) }"""
    model = to_proto(run(text, SmartReshape, shapes={"x": (1, 2, 6, 6)}))
    x = np.random.default_rng(0).random((1, 2, 6, 6), np.float32)
    [y] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(y[..., 0], x.mean((2, 3)), rtol=1e-5)


def test_verification_catches_rows_that_mix(monkeypatch):
    monkeypatch.setitem(RULES, "Softmax", RULES["Relu"])
    model = parse_proto("g (float[1,3] x) => (float[1,3] y) { y = Softmax<axis=0>(x) }")
    with pytest.raises(ModelError, match='"y"'):
        optimize_model(model, batch=4, passes="validate")


def test_a_dynamic_batch_with_a_hard_coded_reshape_is_freed():
    text = """g (float[N,2,3] x) => (float[?,6] y) <int64[2] s = {1,6}> { y = Reshape(x, s) }"""
    assert run(text, SetBatchSize, batch=4).outputs[0].shape == (4, 6)


@pytest.mark.parametrize("batch", [4, "dynamic"])
def test_sizes_that_are_computed_in_floats_are_folded_first(batch):
    text = """g (float[1,2,6] x) => (float[1,2,6] y) {
        s = Shape(x)  f = Cast<to=1>(s)  c = Ceil(f)  t = Cast<to=7>(c)  r = Reshape(x, t)
        y = Relu(r) }"""
    model, result = optimize_model(parse_proto(text), batch=batch)
    assert (result.status.value, result.disabled_rules) == ("verified", [])
    x = np.linspace(-1, 1, 48, dtype=np.float32).reshape(4, 2, 6)
    [y] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.maximum(x, 0))
