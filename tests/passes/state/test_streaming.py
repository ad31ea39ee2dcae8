import json

import numpy as np
import pytest

import graphmill
from graphmill import ModelError, StatefulRunner, UsageError
from graphmill.passes.state import streaming
from graphmill.runtime.session import open_session
from graphmill.testing import parse_proto

WEIGHTS = "float[1,8,2] w, float[1,8,2] r, float[1,2,2] u, int64[1] one = {1}"
LSTM = 'LSTM<hidden_size = 2>(x, w, r, "", "", h)'
STACK = f"""g (float[2,5,2] x) => (float[2,5,2] y) <{WEIGHTS}, int64[3] to = {{5, 2, 2}}> {{
    t = Transpose<perm = [1, 0, 2]>(x)
    a = LSTM<hidden_size = 2>(t, w, r)  b = Reshape(a, to)
    c = LSTM<hidden_size = 2>(b, w, r)  d = Reshape(c, to)
    y = Transpose<perm = [1, 0, 2]>(d) }}"""
SCAN = """g (float[2,T] x) => (float[2] total, float[2,T] y) <float[2] s = {1, 2}> {
    total, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
        body = b (float[2] old, float[2] item) => (float[2] new, float[2] out) {
            new = Add(old, item)  out = Neg(new) }>(s, x) }"""
LOOP = """g (float[2,4] x) => (float[2] total, float[4,2] y) <float[2] s = {0, 0}, int64 n = {4}> {
    total, y = Loop<body = b (int64 i, bool go, float[2] old)
        => (bool on, float[2] new, float[2] out) {
            on = Identity(go)  item = Gather<axis = 1>(x, i)
            new = Add(old, item)  out = Neg(new) }>(n, "", s) }"""


def layer(nodes, x="5,2,2", inputs="", outputs="float[?,?,?,?] y", constants=""):
    return f"g (float[{x}] x {inputs}) => ({outputs}) <{WEIGHTS} {constants}> {{ {nodes} }}"


def build(model, passes="low-latency2", **options):
    model = parse_proto(model) if isinstance(model, str) else model
    made, result = graphmill.optimize_model(model, passes=passes, **options)
    assert (result.status, result.disabled_rules) == ("verified", [])
    return made


def state_of(model):
    return next(json.loads(e.value) for e in model.metadata_props if e.key == "graphmill.state")


@pytest.mark.parametrize(("steps", "pieces"), [(1, 5), ("dynamic", [2])])
def test_calls_on_pieces_equal_one_on_the_whole(steps, pieces):
    source = parse_proto(STACK)
    made = build(source, f"low-latency2:steps={steps},common-optimizations")
    assert len(state_of(made)["pairs"]) == 4
    assert state_of(made)["time"] == {"inputs": {"x": 1}, "outputs": {"y": 1}}
    x = np.random.default_rng(0).normal(size=(2, 5, 2)).astype(np.float32)
    runner = StatefulRunner(made)
    y = np.concatenate([runner.run({"x": part})["y"] for part in np.split(x, pieces, 1)], 1)
    whole = open_session(source.SerializeToString()).run({"x": x})["y"]
    np.testing.assert_allclose(y, whole, atol=1e-6)


@pytest.mark.parametrize(("x", "shape"), [("T,N,2", [1, "N", 2]), ("?,?,2", [1, 1, 2])])
def test_the_batch_stays_dynamic(x, shape):
    made = build(layer("y = RNN<hidden_size = 2>(x, u, u)", x))
    assert state_of(made)["pairs"][0]["shape"] == shape
    assert StatefulRunner(made).run({"x": np.ones((1, 3, 2), np.float32)})["y"].shape[2] == 3


@pytest.mark.parametrize("steps", [1, "dynamic"])
def test_a_batch_of_one_is_not_taken_for_time(steps):
    nodes = "t = Reshape(x, flip)  a = RNN<hidden_size = 2>(t, u, u)  y = Reshape(a, back)"
    targets = ", int64[3] flip = {-1, 1, 2}, int64[3] back = {1, -1, 2}"
    text = layer(nodes, "1,T,2", outputs="float[1,T,2] y", constants=targets)
    made = build(text, f"low-latency2:steps={steps}")
    assert state_of(made)["time"] == {"inputs": {"x": 1}, "outputs": {"y": 1}}


def test_a_learned_start_becomes_a_default():
    nodes = f"""n = Shape<start = 1, end = 2>(x)  to = Concat<axis = 0>(one, n, one)
        wide = Expand(start, to)  h = Slice(wide, one, two)  y = {LSTM}"""
    made = build(layer(nodes, "T,N,2", constants=", float[2,1,2] start, int64[1] two = {2}"))
    assert [pair["init"] for pair in state_of(made)["pairs"]] == ["default", "zeros"]


@pytest.mark.parametrize("text", [SCAN, LOOP])
def test_bodies_of_one_trip_are_unrolled(text):
    assert not {"Scan", "Loop"} & {node.op_type for node in build(text).graph.node}
    assert "Scan" in {node.op_type for node in build(text, "low-latency2:steps=dynamic").graph.node}


def test_a_pair_is_kept_and_only_time_changes():
    ports = {"inputs": ", float[1,2,2] h", "outputs": "float[5,1,2,2] y, float[1,2,2] hN"}
    text = layer('y, hN = RNN<hidden_size = 2>(x, u, u, "", "", h)', **ports)
    made = build(text, "make-stateful,low-latency2")
    assert [pair["input"] for pair in state_of(made)["pairs"]] == ["h"]
    with pytest.raises(ModelError, match="nothing left to convert"):
        build(made)
    build(made, "low-latency2:steps=dynamic")


def test_a_state_from_data_starts_from_zeros_only_if_asked():
    text = layer(f"y = {LSTM}", inputs=", float[1,2,2] h")
    with pytest.raises(ModelError, match='initial hidden comes from the input "h"'):
        build(text)
    build(text, "low-latency2:use_const_initializer=true")


def test_whole_lengths_go_and_a_head_reads_the_last_state():
    nodes = 'a, h = RNN<hidden_size = 2>(x, u, u, "", n)  y = Neg(h)'
    made = build(layer(nodes, outputs="float[1,2,2] y", constants=", int32[2] n = {5, 5}"))
    assert state_of(made)["time"]["outputs"] == {}


def test_an_input_that_passes_the_layers_by_is_stepped_too():
    nodes = "a = RNN<hidden_size = 2>(x, u, u)  b = Squeeze(a, one)  y = Add(b, z)"
    made = build(layer(nodes, "T,2,2", ", float[T,2,2] z", "float[T,2,2] y"))
    assert state_of(made)["time"]["inputs"] == {"x": 0, "z": 0}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = RNN<hidden_size = 2, direction = "reverse">(x, u, u)', "RNN -> y.*a reverse RNN"),
        ('y = RNN<hidden_size = 2, direction = "bidirectional">(x, v, v)', "a bidirectional RNN"),
        ('y = RNN<hidden_size = 2>(x, u, u, "", n)', "sequence_lens"),
        ("a = RNN<hidden_size = 2>(x, u, u)  y = Softmax<axis = 0>(a)", "Softmax.*would mix"),
        ("a = Softmax<axis = 0>(x)  y = RNN<hidden_size = 2>(a, u, u)", "Softmax.*would mix"),
        ("a, h = RNN<hidden_size = 2>(x, u, u)  y = Add(a, h)", 'Add.*each step reads "h"'),
        ("y = Unsqueeze(x, one)", "no LSTM, GRU"),
    ],
)
def test_refusals(nodes, message):
    with pytest.raises(ModelError, match=message):
        build(layer(nodes, constants=", float[2,2,2] v, int32[2] n = {5, 3}"))


def test_wrong_options():
    with pytest.raises(UsageError, match="1 or dynamic"):
        build(STACK, "low-latency2:steps=0")
    with pytest.raises(ModelError, match='"x" has no axis 3'):
        build(STACK, "low-latency2:axes={x: 3}")


def test_a_wrong_start_is_caught(monkeypatch):
    monkeypatch.setattr(streaming, "constant_start", lambda layer, state: np.ones(()))
    with pytest.raises(ModelError, match='"y" differs'):
        build(STACK)
