"""`diff`, the cost in `inspect`, and `--explain`."""

import json
import re

import onnx
import pytest

from graphmill.cli import main
from graphmill.testing import parse_proto

A = """g (float[N,2] x) => (float[N,1] y) <float[2,1] w = {1, 2}, float[1] b = {3}> {
    [product] m = MatMul(x, w) [shift] s = Add(m, b) [last] y = LeakyRelu<alpha = 0.5>(s)
}"""
B = """g (float[4,2] x) => (float[N,1] y) <float[2,1] w = {1, 5}, float[1] bias = {3}> {
    [product] m = MatMul(x, w) [minus] s = Sub(m, bias) [last] y = LeakyRelu<alpha = 0.25>(s)
}"""


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse_proto(A), "a.onnx")
    onnx.save(parse_proto(B, opset=19), "b.onnx")

    def run(line, status=0):
        assert main(line.split()) == status
        return capfd.readouterr()[bool(status)]

    return run


def test_diff_names_what_differs(run):
    report = json.loads(run("diff a.onnx b.onnx --json"))
    assert report["inputs"] == [{"name": "x", "a": "float[N,2]", "b": "float[4,2]"}]
    assert [change["name"] for change in report["weights"]] == ["w"]
    assert (report["renamed_weights"], report["outputs"]) == ({"b": "bias"}, [])
    assert [change["name"] for change in report["nodes"]] == ["shift", "last", "minus"]
    assert (report["a"]["macs"]["total"], report["b"]["macs"]["total"]) == ("2*N", 8)
    text = run("diff a.onnx b.onnx --dim N=5")
    assert re.search(r"^Opsets +ai.onnx 18 +ai.onnx 19\n(.*\n)+MACs +10 +8$", text, re.MULTILINE)
    assert "Weights: 1 changed, 1 renamed" in text and "+ minus: s = Sub(m, bias)" in text
    assert run("diff a.onnx a.onnx").count("the same") == 5


def test_inspect_counts_parameters_and_work(run):
    assert re.search(r"Parameters +3\nMACs +2\*N\n", run("inspect a.onnx"))
    assert re.search(r"MACs +14\n", run("inspect a.onnx --input-shape x:7,2"))
    assert 'it has "N"' in run("inspect a.onnx --dim batch=1", status=1)


def test_explain_tells_what_is_true_of_the_final_graph_also_on_a_rerun(run):
    text = """g (float[1,2,3,3] x) => (float[1,2,3,3] y, float[1,2,3,3] tap)
        <float[2,2,1,1] w, float k = {3}, float j = {2}> {
        c = Conv(x, w) n = Add(k, j) m = Mul(c, n) tap = Conv(m, w) [scale] y = Mul(tap, k)
    }"""
    onnx.save(parse_proto(text), "c.onnx")
    line = "optimize c.onnx out.onnx --direct --passes conv-mul,constant-folding,conv-mul --explain"
    first = run(line)
    assert re.search(r"^conv-mul +fired 1   declined 1: .* \(scale\)\n\n", first, re.MULTILINE)
    again = run(f"{line} conv-mul,conv-add")
    assert "up-to-date" in again and "constant-folding" not in again
    assert "declined 1: " in again and "conv-add   fired 0   nothing matched" in again
    assert 'did you mean "conv-mul"' in run(f"{line} conv-mull", status=2)


def test_strict_needs_verification(run):
    assert "--strict: " in run("optimize a.onnx out.onnx --no-verify --strict", status=2)
