"""What the command line says where newcomers go wrong, and what passes tell them."""

import json
from pathlib import Path

import onnx
import pytest

from graphmill import optimize_model
from graphmill.ir import ModelError
from graphmill.planning.errors import UsageError
from graphmill.testing import parse_proto

pytestmark = pytest.mark.usefixtures("workplace")

RNN = parse_proto("""g (float[5,1,3] x) => (float[5,1,1,2] y) <float[1,2,3] w, float[1,2,2] r>
    { h = RNN<hidden_size=2>(x, w, r)  s = Sigmoid(h)  y = Neg(s) }""")
LAYER = parse_proto("g (float[N,64] x) => (float[N,64] y) <float[64,64] w> { y = MatMul(x, w) }")


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("a.ONNX b.onnx", "graphmill optimize SOURCE DESTINATION"),
        ("optimize zoo", "DESTINATION is missing; see: graphmill optimize --help"),
        ("optimize zoo out --opset", "--opset requires an argument."),
        ("optimize zoo out --quantize", "--quantize; see: graphmill optimize --help"),
        ("cache prune --everything", "--everything; see: graphmill cache prune --help"),
        ("optimize zoo out --input-shapes=x:1", "--input-shapes; did you mean --input-shape?"),
        ("optimize zoo out --precision int4", '"int4-weights".'),
        ("inspect https://huggingface.co/a/b/blob/main/c.onnx", "/PATH, without blob/main"),
    ],
)
def test_a_mistake_gets_advice_that_fits(run, line, ending):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert err.endswith(f"{ending}\n")


def test_a_run_names_the_report_that_it_wrote(run):
    assert (
        f"\nReport: {Path('out/report.html').absolute()}\n" in run("optimize zoo out --direct")[1]
    )
    assert json.loads(run("optimize zoo out --direct --json")[1])["report"] is None


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("set-batch-size", 'the batch is axis 1 of "x", 2 of "y"'),
        (
            "low-latency2",
            'time is axis 0 of "x", 0 of "y"; states: "rnn_0.hidden" from "rnn_0.hidden_out"',
        ),
    ],
)
def test_a_pass_puts_its_result_in_words(name, summary):
    _, result = optimize_model(RNN, passes=name, verify=False)
    assert [step.summaries for step in result.passes if step.results] == [{name: summary}]


@pytest.mark.parametrize(
    "options",
    [
        {"passes": "low-latency2,cut-graph:outputs=s"},
        {"passes": "smart-reshape:shapes={x:[7,1,3]},cut-graph:outputs=s"},
        {"passes": "cut-graph:outputs=s", "batch": 4},
        {"passes": "cut-graph:outputs=h", "outputs": "s"},
    ],
)
def test_a_cut_that_cannot_be_verified_is_refused_at_once(options):
    with pytest.raises(UsageError, match="cut once and first"):
        optimize_model(RNN, **options)
    cut, _ = optimize_model(RNN, verify=False, **options)
    assert cut.graph.output[0].name == options["passes"][-1]


@pytest.mark.parametrize(
    "passes",
    ["cut-graph:outputs=s,low-latency2,set-batch-size", "smart-reshape,cut-graph:outputs=s"],
)
def test_other_cuts_are_verified(passes):
    assert optimize_model(RNN, passes=passes)[1].status == "verified"


def test_a_quantizing_pass_that_fails_verification_points_to_its_precision():
    with pytest.raises(ModelError, match=r"differs .*; .* use --precision int4-weights"):
        optimize_model(LAYER, passes="quantize-int4-weights")


def test_diff_sets_long_sides_one_above_the_other(run):
    for file, alpha in (("a.onnx", 0.5), ("b.onnx", 0.25)):
        x = "x" * 60
        text = f"g (float[2] {x}) => (float[2] y) {{ [n] y = LeakyRelu<alpha={alpha}>({x}) }}"
        onnx.save(parse_proto(text), file)
    lines = run("diff a.onnx b.onnx")[1].splitlines()
    assert lines[0].split() == ["A:", "a.onnx", "B:", "b.onnx"]
    assert lines[-3:] == [
        "  ~ n",
        f"      A: y = LeakyRelu<alpha=0.5>({x})",
        f"      B: y = LeakyRelu<alpha=0.25>({x})",
    ]
