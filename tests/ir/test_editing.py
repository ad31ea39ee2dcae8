"""Edits keep uses, order, names and the interface right."""

from types import SimpleNamespace

import onnx
import pytest
from round_trips import graph_of

from graphmill.formats.onnx import to_proto
from graphmill.ir import DType, ModelError, Node, Tensor
from graphmill.ir.census import count_operators
from graphmill.ir.editing import inherit, remove_dead

BY = SimpleNamespace(name="rule")
CHAIN = """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    [exp] a = Exp(x)  [mul] b = Mul(a, w)  [relu] c = Relu(b)  [add] y = Add(c, c)
}"""
BRANCHES = """g (bool c, float[2] x) => (float[2] y) {
    a = Exp(x)
    b = Neg(a)
    y = If(c) <then_branch = t () => (float[2] r) { r = Relu(b) },
               else_branch = e () => (float[2] s) { s = Abs(x) }>
}"""


def value(model, name):
    return next(v for graph in model.graphs() for v in graph.values() if v.name == name)


def lines(model):
    onnx.checker.check_model(to_proto(model), full_check=True)
    return [repr(node) for node in model.walk()]


def replace(model, old, new):
    node = value(model, old).producer
    node.graph.replace(node, [value(model, new)], by=BY)


def test_values_know_their_users():
    model = graph_of(CHAIN)
    c, y = value(model, "c"), value(model, "y")
    assert list(c.uses) == [(y.producer, 0), (y.producer, 1)]
    assert c.users == [y.producer] and c.only_user is y.producer
    assert y.is_output and y.is_used and y.only_user is None
    assert c.produced_by("Exp", "Relu") is c.producer and c.produced_by("Exp") is None


def test_a_capture_is_a_use_but_never_the_only_user():
    model = graph_of(BRANCHES)
    b, branch = value(model, "b"), model.nodes()[-1]
    assert [user.op for user in b.users] == ["Relu"] and b.only_user is None
    assert [v.name for v in branch.captures()] == ["x", "b"]
    assert [v.name for v in branch.reads()] == ["c", "x", "b"]
    assert [graph.name for graph in model.graphs()] == ["g", "e", "t"]
    assert value(model, "r").graph.root is model


def test_replacing_removes_all_that_only_the_node_needed():
    model = graph_of(CHAIN)
    removed = value(model, "b").producer
    replace(model, "c", "x")
    assert lines(model) == ["y = Add(x, x)"]
    assert not model.initializers and not removed.is_live
    assert len(model.inputs[0].uses) == 2


def test_replacing_reaches_into_bodies():
    model = graph_of(BRANCHES)
    replace(model, "b", "a")
    assert lines(model) == ["a = Exp(x)", "y = If(c)", "s = Abs(x)", "r = Relu(a)"]


def test_an_output_keeps_its_name_and_declaration():
    model = graph_of(CHAIN)
    declared = model.output_ports[0].declared
    replace(model, "y", "b")
    assert lines(model) == ["a = Exp(x)", "y = Mul(a, w)"]
    assert model.output_ports[0].declared == declared


def test_an_input_becomes_an_output_behind_an_identity():
    model = graph_of(CHAIN)
    replace(model, "y", "x")
    assert lines(model) == ["y = Identity(x)"]
    assert (model.nodes()[0].sources, model.nodes()[0].rules) == (("add",), ("rule",))


def test_two_outputs_stay_two():
    model = graph_of("g (float x) => (float y, float z) { y = Exp(x) z = Exp(x) }")
    replace(model, "z", "y")
    assert lines(model) == ["y = Exp(x)", "z = Identity(y)"]


def test_a_constant_can_be_an_output_of_the_model():
    model = graph_of(CHAIN)
    replace(model, "y", "w")
    assert lines(model) == [] and [v.name for v in model.initializers] == ["y"]


def test_a_body_returns_an_outer_value_behind_an_identity():
    model = graph_of(BRANCHES)
    replace(model, "r", "a")
    assert lines(model) == ["a = Exp(x)", "y = If(c)", "s = Abs(x)", "r = Identity(a)"]


def test_a_dead_branch_releases_its_captures():
    model = graph_of(BRANCHES)
    replace(model, "y", "a")
    assert lines(model) == ["y = Exp(x)"]
    assert len(value(model, "x").uses) == 1


def test_a_long_dead_chain_is_removed_without_recursion():
    chain = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(3000))
    model = graph_of(f"g (float v0) => (float v0) {{ {chain} }}")
    remove_dead(model.nodes()[-1:])
    assert model.nodes() == []


def test_inserting_and_sorting():
    model = graph_of(CHAIN)
    assert not model.sort()
    relu, node = model.nodes()[2], Node(model, "Neg", [value(model, "b")], outputs=["n"])
    model.insert(node)
    relu.set_input(0, node.output)
    assert model.sort()
    assert lines(model)[1:4] == ["b = Mul(a, w)", "n = Neg(b)", "c = Relu(n)"]
    node.set_input(0, relu.output)
    with pytest.raises(ModelError, match="cycle"):
        model.sort()


def test_a_change_in_a_body_makes_its_owner_stale():
    model = graph_of(BRANCHES)
    value(model, "r").producer.set_input(0, value(model, "a"))
    assert [node.op for node in model.walk() if node.is_stale] == ["If", "Relu"]


def test_a_bodys_new_constant_goes_to_the_main_graph():
    model = graph_of(BRANCHES)
    constant = value(model, "r").graph.constant(Tensor.of(1, DType.FLOAT), "s")
    assert list(model.initializers) == [constant] and constant.name == "s_2"


def test_provenance_and_protective_marks_are_inherited():
    model = graph_of(CHAIN)
    exp, mul = model.nodes()[:2]
    exp.marks, mul.rules = {"no_fold": True, "note": 1}, ("earlier",)
    inherit(node := Node(model, "Neg"), [exp, mul], "rule")
    assert (node.sources, node.rules) == (("exp", "mul"), ("earlier", "rule"))
    assert node.marks == {"no_fold": True}


def test_forgetting_history_orders_uses_as_the_nodes_are():
    model = graph_of("g (float x) => (float y, float z) { y = Exp(x) z = Neg(x) }")
    model.nodes()[0].set_inputs(model.inputs)
    assert [user.op for user in model.inputs[0].users] == ["Neg", "Exp"]
    model.forget_history()
    assert [user.op for user in model.inputs[0].users] == ["Exp", "Neg"]


def test_operators_are_counted_in_bodies():
    assert count_operators(graph_of(BRANCHES)) == dict.fromkeys(
        ["Exp", "Neg", "If", "Relu", "Abs"], 1
    )
