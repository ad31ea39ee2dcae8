import numpy as np
import pytest
from written_out import assert_written_out

import graphmill
from graphmill.formats.onnx import from_proto
from graphmill.passes import Manager, PassContext
from graphmill.passes.decompositions.recurrent import decompose_rnn, split_bidirectional
from graphmill.testing import assert_unchanged
from graphmill.testing.text import parse_proto

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(op, attrs="", *, full=True):
    d, g = 1 + ("bidirectional" in attrs), 2 * GATES[op]
    cell = op == "LSTM"
    rest = ", b, lengths, h" + ", c, p" * cell if full else ""
    state = f"float[{d},3,2]"
    outputs = f"float[4,{d},3,2] y, {state} last" + f", {state} cell" * cell
    return f"""g (float[4,3,5] x) => ({outputs}) <
        float[{d},{g},5] w, float[{d},{g},2] r, float[{d},{2 * g}] b, {state} h, {state} c,
        int32[3] lengths = {{4, 2, 0}}, float[{d},6] p> {{
        y, last{", cell" * cell} = {op}<hidden_size = 2{attrs and ", " + attrs}>(x, w, r{rest})
    }}"""


BOTH = 'direction = "bidirectional"'
MIXED = (
    BOTH + ', activations = ["HardSigmoid", "LeakyRelu", "Sigmoid", "ScaledTanh"],'
    " activation_alpha = [0.3, 0.1, 1.5], activation_beta = [0.4, 0.7]"
)


@pytest.mark.parametrize(("op", "attrs"), [*((op, BOTH) for op in GATES), ("GRU", MIXED)])
def test_directions_split(op, attrs):
    assert assert_written_out(split_bidirectional, layer(op, attrs))[op] == 2


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("RNN", ""),
        ("RNN", BOTH + ", clip = 0.4"),
        ("GRU", "linear_before_reset = 1, clip = 0.4"),
        ("GRU", MIXED),
        ("LSTM", BOTH),
        ("LSTM", "clip = 0.4"),
        ("LSTM", "input_forget = 1"),
    ],
)
def test_layers_become_scans(op, attrs, full):
    operators = assert_written_out(decompose_rnn, layer(op, attrs, full=full))
    assert operators["Scan"]
    assert not operators[op]


def test_missing_parameters_of_activations():
    text = layer("GRU", 'activations = ["HardSigmoid", "Tanh"]')
    assert_unchanged(decompose_rnn, text, because="an activation's parameters are in doubt")


def test_batch_first_layers_stay():
    """The runtime cannot run them, so nothing could check the result."""
    text = """g (float[3,4,5] x) => (float[3,4,1,2] y) <float[1,2,5] w, float[1,2,2] r> {
        y = RNN<hidden_size = 2, layout = 1>(x, w, r) }"""
    manager, context = Manager(), PassContext()
    manager.register_pass(decompose_rnn)
    assert not manager.run_passes(from_proto(parse_proto(text)), context)
    assert "the batch comes first" in context.recorder.declined["decompose-rnn"]


def test_a_sequence_without_steps_stays():
    text = """g (float[0,3,5] x) => (float[0,1,3,2] y) <float[1,2,5] w, float[1,2,2] r> {
        y = RNN<hidden_size = 2>(x, w, r) }"""
    manager, context = Manager(), PassContext()
    manager.register_pass(decompose_rnn)
    assert not manager.run_passes(from_proto(parse_proto(text)), context)
    assert "the sequence is empty" in context.recorder.declined["decompose-rnn"]


def test_the_body_has_shapes_for_the_rules_that_follow():
    model, manager = from_proto(parse_proto(layer("RNN", full=False))), Manager()
    manager.register_pass(decompose_rnn)
    manager.run_passes(model, PassContext())
    [body] = [body for node in model.nodes() for body in node.bodies]
    assert [value.shape for value in body.inputs] == [(3, 2), (3, 2)]


def test_a_sequence_of_unknown_rank():
    text = """g (float[24] flat, int64[1] cut) => (float[?,?,?] last)
        <int64[1] cut = {0}, int64[1] end = {3}, int64[3] sizes = {2, 3, 4},
         float[1,2,4] w, float[1,2,2] r> {
        target = Slice(sizes, cut, end)
        x = Reshape(flat, target)
        y, last = RNN<hidden_size = 2>(x, w, r) }"""
    samples = {"flat": np.ones(24, np.float32)}
    _, report = graphmill.optimize_model(parse_proto(text), samples=samples, enable="decompose-rnn")
    assert (report.status, report.disabled_rules) == ("verified", [])
    assert "Scan" in report.operators_after
