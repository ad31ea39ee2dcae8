"""Names are labels in memory, and are made unique only where a file needs it."""

import onnx
import pytest
from round_trips import graph_of

from graphmill.formats.onnx import to_proto
from graphmill.ir.names import make_names_unique, names_mislead
from graphmill.testing import parse_model

BRANCHES = """g (bool c, float x) => (float y) {
    [n] a = Exp(x)
    y = If(c) <then_branch = t () => (float r) { [n] b = Neg(x)  r = Add(a, b) },
               else_branch = e () => (float r) { r = Abs(x) }>
}"""


def test_fresh_names_avoid_nodes_values_and_bodies():
    model = graph_of(BRANCHES)
    names = [model.fresh_name(hint) for hint in ("n", "b", "b", "new", "new")]
    assert names == ["n_2", "b_2", "b_3", "new", "new_2"]
    assert model.fresh_name("")


def test_sibling_bodies_may_share_names():
    model = graph_of(BRANCHES)
    assert not names_mislead(model)
    assert make_names_unique(model) and not make_names_unique(model)
    assert [body.outputs[0].name for body in model.nodes()[1].bodies] == ["r", "r_2"]
    assert [node.name for node in model.walk() if node.name] == ["n", "n_2"]


@pytest.mark.parametrize("name", ["x", "b", "y"])
def test_a_clash_is_found_and_the_interface_stays(name):
    model = graph_of(BRANCHES)
    model.nodes()[0].output.name = name
    assert names_mislead(model)
    make_names_unique(model)
    assert not names_mislead(model)
    assert [value.name for value in [*model.inputs, *model.outputs]] == ["c", "x", "y"]
    onnx.checker.check_model(to_proto(model), full_check=True)


def test_a_bodys_input_may_hide_a_value_only_while_the_body_ignores_it():
    model = graph_of("""g (int64 n, float x) => (float y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float x) => (bool d, float z) {
            d = Identity(c)
            z = Neg(x)
        }>
    }""")
    assert not names_mislead(model)
    model.nodes()[0].bodies[0].nodes()[1].set_input(0, model.inputs[1])
    assert names_mislead(model)


def test_a_function_forgets_the_names_that_were_taken_too():
    text = """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 18]> F (x) => (y) { y = Relu(x) }"""
    model = parse_model(text)
    [function] = model.header.functions.values()
    assert function.body.fresh_name("unused") == "unused"
    model.forget_history()
    assert function.body.fresh_name("unused") == "unused"
