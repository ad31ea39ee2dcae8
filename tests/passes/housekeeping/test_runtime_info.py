import numpy as np
import onnx
import pytest
from single_pass import operators, run_pass

import graphmill
from graphmill.formats.onnx import to_proto
from graphmill.passes import FixRtInfo, find_pass
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model, parse_proto

TEXT = "g (float[N,3] x, float[M,3] v) => (float[N,3] y) <{}> {{ h = Relu(x)  y = Neg(h) }}"


@pytest.mark.parametrize("hint", ["float[1,3] h", "float[M,3] h"])
def test_a_shape_that_is_not_proved_goes(hint):
    text = TEXT.format(hint)
    assert not to_proto(assert_rewrites(FixRtInfo, before=text, after=text)).graph.value_info


@pytest.mark.parametrize("hint", ["float[N,4] h", "float[N] h", "double[N,3] h"])
def test_a_false_type_goes(hint):
    model = parse_model(TEXT.format(hint))
    assert run_pass(FixRtInfo, model).changed
    onnx.checker.check_model(to_proto(model), full_check=True)


@pytest.mark.parametrize("hint", ["float[N,3] h", "float[?,3] h", "float[rows,?] h", "float[] h"])
def test_a_true_shape_stays(hint):
    assert_unchanged(FixRtInfo, TEXT.format(hint))


def test_one_name_cannot_stand_for_two_sizes():
    model = parse_model(
        """g (float[N] x, float[M] v) => (float[?] y) <float[n] a, float[n] b> {
            a = Relu(x)  b = Relu(v)  y = Concat<axis = 0>(a, b)
        }"""
    )
    run_pass(FixRtInfo, model)
    assert [info.name for info in to_proto(model).graph.value_info] == ["a"]


def test_an_unknown_operator_keeps_its_declaration():
    assert_unchanged(
        FixRtInfo,
        """<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
        g (float[2] x) => (float[2] y) <float[2] h> { h = com.microsoft.Gelu(x)  y = Neg(h) }""",
    )


def test_the_callback_spares_a_declaration():
    model = parse_model(TEXT.format("float[1,3] h"))
    assert not run_pass(FixRtInfo, model, spare=lambda node: node.op == "Relu").changed


@pytest.mark.parametrize(("stale", "relaxed"), [("[2,5]", "float[2,?]"), ("[6]", "float[?,?]")])
def test_contradicted_ports_are_relaxed(stale, relaxed):
    model = parse_model(
        f"""g (float[2,3] x, bool c) => (float{stale} y) {{
            y = If(c) <
                then_branch = t () => (float{stale} p) {{ p = Relu(x) }},
                else_branch = e () => (float[2,3] q) {{ q = Neg(x) }}>
        }}"""
    )
    assert run_pass(FixRtInfo, model).changed
    declared = [str(graph.output_ports[0].declared) for graph in model.graphs()]
    assert declared == [relaxed, "float[2,3]", relaxed]
    onnx.checker.check_model(to_proto(model), full_check=True)
    assert not run_pass(FixRtInfo, model).changed


def test_an_output_size_that_may_be_true_stays():
    model = parse_model("g (float[N] x) => (float[1] y) { y = Relu(x) }")
    assert not run_pass(FixRtInfo, model).changed


@pytest.mark.parametrize(("setting", "left"), [("1", ["Neg", "Add"]), ("false", ["Add"])])
def test_a_no_fold_node_survives_folding(setting, left):
    model = parse_model("g (float x) => (float y) <float k = {2}> { n = Neg(k)  y = Add(x, n) }")
    model.nodes()[0].metadata |= {"graphmill.no_fold": setting, "author": "me"}
    model.nodes()[1].metadata["graphmill.keep_precision"] = "true"
    assert run_pass(FixRtInfo, model).changed
    assert model.nodes()[0].metadata["author"] == "me"
    assert model.nodes()[1].marks == {"keep_precision": True}
    assert not run_pass(FixRtInfo, model).changed
    run_pass(find_pass("constant-folding"), model)
    assert operators(model) == left


@pytest.mark.parametrize("mark", ["keep_precision", "no_fold"])
def test_what_replaces_a_protected_node_says_so_in_the_file(mark):
    source = parse_proto("g (float[2,2] x) => (float[2,2] y) { y = Trilu(x) }", opset=21)
    source.graph.node[0].metadata_props.add(key=f"graphmill.{mark}", value="1")
    result, _ = graphmill.optimize_model(source, enable=["decompose-layout"])
    assert "Where" in [node.op_type for node in result.graph.node]
    keys = {tuple(entry.key for entry in node.metadata_props) for node in result.graph.node}
    assert keys == {(f"graphmill.{mark}",)}


def test_the_number_of_sizes_of_a_resize_stays_declared():
    source = parse_proto(
        """g (float[1,1,2,2] x, int64[1] end) => (float[?,?,?,?] y)
        <int64[1] end = {4}, int64[1] start = {0}, int64[5] all = {1, 1, 4, 4, 9}> {
        sizes = Slice(all, start, end)
        y = Resize(x, , , sizes) }"""
    )
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("sizes", 7, [4]))
    _, report = graphmill.optimize_model(source, samples={"x": np.ones((1, 1, 2, 2), np.float32)})
    assert (report.status, report.disabled_rules) == ("verified", [])
