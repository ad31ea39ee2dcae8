import numpy as np
import onnxruntime
import pytest

from graphmill import optimize_model
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import ModelError, Tensor
from graphmill.passes import Manager, PassRefused
from graphmill.passes.batching import smart_reshape
from graphmill.passes.batching.batch import FindBatch
from graphmill.passes.batching.smart_reshape import SmartReshape
from graphmill.testing import parse_proto

CLASSIFIER = """g (float[1,3,224,224] x) => (float[1,2] y)
    <float[4,3,3,3] k, float[4,2] w, int64[2] s = {1,4}>
    { c = Conv<strides=[2,2]>(x, k)  p = GlobalAveragePool(c)  f = Reshape(p, s)
      y = MatMul(f, w) }"""
LSTM = """g (float[5,2,3] x) => (float[5,1,2,2] y)
    <float[1,8,3] w, float[1,8,2] r, float[1,2,2] h = {1,2,1,2}>
    { y = LSTM<hidden_size=2>(x, w, r, , , h, h) }"""
RAMP = "g (float[2,3] x) => (float[2,3] y) <float[1,3] c = {0,1,2}, int64[2] s = {2,3}>"


def run(text, kind, **options):
    model, manager = from_proto(parse_proto(text)), Manager()
    manager.register_pass(kind, **options)
    manager.run_passes(model)
    return model


def resized(text, x):
    model = to_proto(run(text, SmartReshape, shapes={"x": x.shape}))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def numbers(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_a_pooled_classifier_of_224_pixels_is_verified_at_320():
    passes = "smart-reshape:shapes={x:[2,3,320,320]}"
    model, result = optimize_model(parse_proto(CLASSIFIER), passes=passes)
    assert (result.status.value, result.disabled_rules) == ("verified", [])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": numbers(2, 3, 320, 320)})[0].shape == (2, 2)


def test_freeing_that_changes_the_old_results_is_caught(monkeypatch):
    def wrong(node):
        if node.op == "Mul":
            node.set_input(1, node.graph.constant(Tensor.of(np.array(3, np.float32)), "three"))
        return node.op == "Mul"

    monkeypatch.setattr(smart_reshape, "_free_resize", wrong)
    model = parse_proto("g (float[1,3] x) => (float[1,3] y) <float c = {2}> { y = Mul(x, c) }")
    with pytest.raises(ModelError, match="at the old shapes"):
        optimize_model(model, passes="smart-reshape:shapes={x:[1,5]}")


def test_a_result_that_is_wrong_at_the_new_shapes_is_caught(monkeypatch):
    resize = SmartReshape._resize

    def wrong(self, model):
        resize(self, model)
        model.nodes()[0].set_input(1, model.inputs[0])

    monkeypatch.setattr(SmartReshape, "_resize", wrong)
    model = parse_proto("g (float[1,3] x) => (float[1,3] y) <float c = {2}> { y = Mul(x, c) }")
    with pytest.raises(ModelError, match='"y"'):
        optimize_model(model, passes="smart-reshape:shapes={x:[1,5]}")


def test_an_expand_keeps_the_size_of_its_operand():
    text = "g (float[3,1] x) => (float[3,2] y) <int64[2] s = {3,2}> { y = Expand(x, s) }"
    x = numbers(5, 1)
    np.testing.assert_array_equal(resized(text, x), x.repeat(2, 1))


def test_a_token_is_expanded_over_the_batch_that_it_joins():
    text = """g (float[1,3] x) => (float[1,4] y) <float[1,1] c = {7}, int64[2] s = {1,1}>
        { e = Expand(c, s)  y = Concat<axis=1>(e, x) }"""
    x = numbers(4, 5)
    np.testing.assert_array_equal(resized(text, x), np.insert(x, 0, 7, axis=1))


@pytest.mark.parametrize("expand", ["e = Expand(c, s)", "t = Shape(x)  e = Expand(c, t)"])
def test_positions_become_a_range(expand):
    x = numbers(4, 5)
    y = resized(f"{RAMP} {{ {expand}  y = Add(x, e) }}", x)
    np.testing.assert_allclose(y, x + np.arange(5), rtol=1e-6)


def test_positions_whose_size_matches_by_chance_stay():
    assert len(run(f"{RAMP} {{ y = Expand(c, s) }}", SmartReshape).nodes()) == 1


def test_equal_initial_states_follow_the_batch():
    x = numbers(5, 3, 3)
    np.testing.assert_allclose(resized(LSTM, x)[:, :, 1:], resized(LSTM, x[:, 1:]), atol=1e-6)


def test_initial_states_that_differ_stay():
    assert len(run(LSTM.replace("1,2,1,2}", "1,2,3,4}"), SmartReshape).nodes()) == 1


def test_a_model_without_a_batch_axis_is_refused():
    with pytest.raises(PassRefused, match="no batch axis found"):
        run("g (float[2,3] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", FindBatch)


@pytest.mark.parametrize("summed", [0, 1])
def test_the_batch_is_the_outermost_axis_that_reaches_an_output(summed):
    text = f"""g (float[2,3,4] x) => (float[?,4] y) <int64[1] a = {{{summed}}}>
        {{ y = ReduceSum<keepdims=0>(x, a) }}"""
    assert run(text, FindBatch).inputs[0].marks["batch"] == 1 - summed
