from math import sqrt

import pytest

from graphmill.ir import Value
from graphmill.passes import op, p, rule
from graphmill.passes.patterns.language import Binding
from graphmill.testing import parse_model

GELU = 0.5 * p.x * (1 + op.Erf((p.x / sqrt(2)) | (p.x * sqrt(0.5))))
NUMBERS = "<float half = {0.5}, float one = {1}, float root = {1.4142135}, float near = {1.414}>"


def bindings(pattern, body, constants="", opset=18):
    text = f"g (float[N,4] x, float[N,4] u) => (float[] y) {constants} {{ {body} }}"
    [output] = parse_model(text, opset=opset).outputs
    return list(pattern.match(output, None, Binding()))


def names(binding):
    return {key: item and getattr(item, "op", item.name) for key, item in binding.captures.items()}


@pytest.mark.parametrize(
    "tail",
    [
        "m = Mul(x, a) y = Mul(m, half)",
        "m = Mul(half, x) y = Mul(a, m)",
        "m = Mul(a, half) y = Mul(x, m)",
    ],
)
def test_a_chain_matches_in_any_grouping(tail):
    [binding] = bindings(GELU, f"d = Div(x, root) e = Erf(d) a = Add(e, one) {tail}", NUMBERS)
    assert (names(binding), len(binding.nodes)) == ({"x": "x"}, 5)


@pytest.mark.parametrize("head", ["d = Div(x, near)", "d = Div(u, root)", "d = Div(root, x)"])
def test_near_misses_do_not_match(head):
    body = f"{head} e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
    assert not bindings(GELU, body, NUMBERS)


def test_only_commutative_operators_match_in_both_orders():
    assert len(bindings(op.Max(p.a, p.b), "y = Max(x, u)")) == 2
    assert len(bindings(p.a - p.b, "y = Sub(x, u)")) == 1


def test_zero_and_one_match_exactly():
    assert not bindings(p.x + 0, "y = Add(x, c)", "<float c = {1e-12}>")
    assert not bindings(p.x * 1, "y = Mul(x, c)", "<float c = {1.000001}>")


@pytest.mark.parametrize(
    ("shape", "fault"), [("[4]", ""), ("[1,4]", ""), ("[4,1]", "constant broadcasts")]
)
def test_a_number_must_not_broadcast(shape, fault):
    [binding] = bindings(p.x * 1, "y = Mul(x, c)", f"<float{shape} c = {{1, 1, 1, 1}}>")
    assert binding.fault == fault


@pytest.mark.parametrize(
    ("body", "constants", "opset"),
    [("y = Unsqueeze<axes = [2]>(x)", "", 11), ("y = Unsqueeze(x, a)", "<int64[1] a = {-1}>", 13)],
)
def test_a_parameter_matches_as_attribute_or_input(body, constants, opset):
    assert bindings(op.Unsqueeze(p.x), body, constants, opset)
    assert bindings(op.Unsqueeze(p.x, axes=[-1]), body, constants, opset)
    assert not bindings(op.Unsqueeze(p.x, axes=[1]), body, constants, opset)
    [binding] = bindings(op.Unsqueeze(p.x, axes=p.axes), body, constants, opset)
    assert binding.captures["axes"].ints() in [(2,), (-1,)]


def test_a_parameter_matches_its_default():
    assert bindings(op.LeakyRelu(p.x, alpha=0.01), "y = LeakyRelu(x)")
    assert not bindings(op.LeakyRelu(p.x, alpha=0.1), "y = LeakyRelu(x)")


def test_other_inputs_that_are_left_out_must_be_absent():
    body, constants = "y = Gemm<transB = 1>(x, u, c)", "<float[1] c>"
    assert not bindings(op.Gemm(p.a, p.b), body, constants)
    assert bindings(op.Gemm(p.a, ...), body, constants)
    [binding] = bindings(op.Gemm(p.a, p.b, p.c), "y = Gemm<transB = 1>(x, u)")
    assert names(binding) == {"a": "x", "b": "u", "c": None}


def test_an_optional_node():
    pattern = op.Tanh(op.Relu(p.x).optional().named("relu"))
    assert [names(b) for b in bindings(pattern, "y = Tanh(x)")] == [{"x": "x"}]
    assert names(bindings(pattern, "r = Relu(x) y = Tanh(r)")[0]) == {"x": "x", "relu": "Relu"}


def test_an_inner_node_stands_for_its_first_output():
    body = "a, b = Split<axis = 1, num_outputs = 2>(x) y = Relu(b)"
    assert not bindings(op.Relu(op.Split(p.x)), body)
    assert bindings(op.Relu(op.Split(p.x).any_output()), body)


def test_a_predicate():
    assert bindings(op.Relu(p.x.where(lambda value: value.rank == 2)), "y = Relu(x)")
    assert not bindings(op.Relu(p.x.where(lambda value: value.rank == 3)), "y = Relu(x)")


def test_an_operator_of_another_domain_is_not_the_standard_one():
    text = """<ir_version: 9, opset_import: ["": 18, "acme": 1]>
        g (float[2] x) => (float[2] y) { y = acme.Relu(x) }"""
    [output] = parse_model(text).outputs
    assert not list(op.Relu(p.x).match(output, None, Binding()))
    assert list(op["acme::Relu"](p.x).match(output, None, Binding()))


def test_the_decorator_refuses_what_cannot_work():
    def needs_w(m, w: Value):
        return w

    with pytest.raises(TypeError, match='captures no "w"'):
        rule(op.Relu(p.x))(needs_w)
    with pytest.raises(TypeError, match="must start with an operator"):
        rule(op.Relu(p.w) | p.w)(needs_w)
