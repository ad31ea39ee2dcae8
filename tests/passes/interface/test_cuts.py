import onnx
import pytest

import graphmill
from graphmill.passes import CutGraph, SetInputShapes
from graphmill.runtime.verification import Settings, verify
from graphmill.testing import parse_proto

MODEL = parse_proto(
    """g (float[N,4] x, float[N,2] z) => (float[N,2] y) <float[4,4] w> {
        a = MatMul(x, w)
        left, "right:0" = Split<axis = 1, num_outputs = 2>(a)
        b = Add(left, z)
        y = Mul(b, "right:0")
    }"""
)


@pytest.mark.parametrize(
    ("options", "interface", "nodes"),
    [
        ({"outputs": "a"}, "(float[N,4] x) => (float[N,4] a)", 1),
        ({"outputs": "y,a"}, "(float[N,4] x, float[N,2] z) => (float[N,2] y, float[N,4] a)", 4),
        ({"inputs": "a"}, "(float[N,4] a, float[N,2] z) => (float[N,2] y)", 3),
        ({"inputs": "left"}, "(float[N,2] left, float[N,4] x, float[N,2] z) => (float[N,2] y)", 4),
        ({"inputs": "a", "outputs": "right:0"}, '(float[N,4] a) => (float[N,2] "right:0")', 1),
        ({"inputs": "w", "outputs": "a"}, "(float[4,4] w, float[N,4] x) => (float[N,4] a)", 1),
        ({"inputs": "a", "outputs": "a"}, "(float[N,4] a) => (float[N,4] a)", 0),
        ({"inputs": "a", "dim": "N=3"}, "(float[3,4] a, float[3,2] z) => (float[3,2] y)", 3),
        ({"inputs": "a:fp16"}, "(float16[N,4] a, float[N,2] z) => (float[N,2] y)", 4),
        ({"inputs": "x:int8", "outputs": "a:float"}, "(int8[N,4] x) => (float[N,4] a)", 2),
        ({"outputs": "a:double,left"}, "(float[N,4] x) => (double[N,4] a, float[N,2] left)", 3),
        ({"outputs": "y:float16"}, "(float[N,4] x, float[N,2] z) => (float16[N,2] y)", 5),
    ],
)
def test_a_cut_is_made_and_verified(options, interface, nodes):
    model, result = graphmill.optimize_model(MODEL, strict=True, passes="", **options)
    assert onnx.printer.to_text(model.graph).startswith(f"g {interface}")
    assert (result.nodes_after, result.warnings) == (nodes, [])
    assert len(model.graph.initializer) == (
        "MatMul" in result.operators_after and "w" not in interface
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "lefft"}, 'no tensor "lefft"; did you mean "left"'),
        ({"inputs": "lefft:fp16"}, 'no tensor "lefft"; did you mean "left"'),
        ({"outputs": "a:flaot"}, 'is no type; did you mean "float"'),
        ({"outputs": "a:float,a:double"}, "two different types"),
        ({"inputs": "a", "outputs": "a:double"}, "an input and an output"),
    ],
)
def test_a_wrong_cut_fails(options, message):
    with pytest.raises(graphmill.ModelError, match=message):
        graphmill.optimize_model(MODEL, **options)


def test_bodies_read_the_new_input_but_cannot_be_cut():
    source = parse_proto(
        """g (bool c, float[2] x) => (float[2] y) {
            a = Exp(x)
            y = If<then_branch = t () => (float[2] p) { p = Neg(a) },
                   else_branch = e () => (float[2] q) { q = Sin(a) }>(c)
        }"""
    )
    model, _ = graphmill.optimize_model(source, inputs="a", strict=True)
    assert [port.name for port in model.graph.input] == ["a", "c"]
    with pytest.raises(graphmill.ModelError, match="inside an If"):
        graphmill.optimize_model(source, outputs="p")


def test_each_relation_has_its_own_cached_outputs_and_finds_a_wrong_result(tmp_path):
    onnx.save(MODEL, source := tmp_path / "source.onnx")

    def outcome(change, model):
        onnx.save(model, result := tmp_path / "result.onnx")
        shared = {"cache": tmp_path / "cache", "source_digest": "d", "relation": change.relation()}
        return verify(source, result, Settings(), **shared).outcome

    for name in ("a", "left", "a"):
        cut, _ = graphmill.optimize_model(MODEL, inputs=name, passes="")
        assert outcome(CutGraph(inputs=(name,)), cut) == "equal"
    cut.graph.node[-1].op_type = "Sub"
    assert outcome(CutGraph(inputs=("a",)), cut) == "different"
    fixed, _ = graphmill.optimize_model(MODEL, dim="N=9", passes="")
    assert outcome(SetInputShapes(dims={"N": 9}), fixed) == "equal"
    assert len(list((tmp_path / "cache").iterdir())) == 3


def test_a_tensor_of_unknown_type_needs_one():
    source = parse_proto(
        """<ir_version: 8, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x) => (float[2] y) { a = local.F(x) y = Relu(a) }
        <domain: "local", opset_import: ["" : 18]> F (p) => (q) { q = Sin(p) }"""
    )
    with pytest.raises(graphmill.ModelError, match="write a:float"):
        graphmill.optimize_model(source, inputs="a")
    for cut in ({"inputs": "a:float"}, {"outputs": "a:float"}):
        assert graphmill.optimize_model(source, strict=True, **cut)[1].nodes_after == 1
