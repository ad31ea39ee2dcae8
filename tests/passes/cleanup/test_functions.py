import onnx
import pytest
from single_pass import operators, run_pass

from graphmill.formats.onnx import to_proto
from graphmill.passes import InlineFunctions
from graphmill.testing import assert_rewrites, parse_model

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_each_call_binds_its_attributes_or_the_defaults():
    model = assert_rewrites(
        InlineFunctions,
        before=f"""{HEADER} g (float[N] x) => (float[N] y) {{
            t = local.Leaky<slope = 0.5, gain = -3.0>(x)
            k = local.Leaky(x)
            y = Sub(t, k)
        }}
        {LOCAL} Leaky <slope, gain: float = 2.0> (x) => (y) {{
            k = Constant<value_float: float = @gain>()
            t = LeakyRelu<alpha: float = @slope>(x)
            y = Mul(t, k)
        }}""",
        after="""g (float[N] x) => (float[N] y) {
            a = Constant<value_float = -3.0>()  b = LeakyRelu<alpha = 0.5>(x)  t = Mul(b, a)
            c = Constant<value_float = 2.0>()  d = LeakyRelu(x)  k = Mul(d, c)
            y = Sub(t, k)
        }""",
    )
    assert not model.header.functions
    assert [value.name for value in model.nodes()[-1].inputs] == ["t", "k"]


def test_inputs_and_outputs_that_are_left_out():
    assert_rewrites(
        InlineFunctions,
        before=f"""{HEADER} g (float[N] x) => (float[N] y) <float k = {{0.25}}> {{
            a, unused = local.F(x, "", k)
            y, "" = local.F(a)
        }}
        {LOCAL} F (x, low, high) => (y, z) {{ y = Clip(x, low, high)  z = Neg(y) }}""",
        after="""g (float[N] x) => (float[N] y) <float k = {0.25}> {
            a = Clip(x, "", k)
            y = Clip(a)
        }""",
    )


def test_nested_calls_and_references_inside_bodies():
    assert_rewrites(
        InlineFunctions,
        before=f"""{HEADER} g (float[N] x, bool c) => (float[N] y) {{
            y = local.Outer<a = 0.5>(x, c)
        }}
        {LOCAL} Outer <a> (v, c) => (y) {{
            y = If(c) <
                then_branch = t () => (float[N] x) {{ x = local.Inner<b: float = @a>(v) }},
                else_branch = e () => (float[N] x) {{ x = Elu<alpha: float = @a>(v) }}>
        }}
        {LOCAL} Inner <b> (x) => (y) {{ y = LeakyRelu<alpha: float = @b>(x) }}""",
        after="""g (float[N] x, bool c) => (float[N] y) {
            y = If(c) <
                then_branch = t () => (float[N] p) { p = LeakyRelu<alpha = 0.5>(x) },
                else_branch = e () => (float[N] q) { q = Elu<alpha = 0.5>(x) }>
        }""",
    )


def inlined(nodes, function, header=HEADER):
    model = parse_model(f"{header} g (float[2,2] x) => (float[2,2] y) {{ {nodes} }} {function}")
    return model, run_pass(InlineFunctions, model)


def test_a_graph_argument_is_copied_for_each_use():
    model, _ = inlined(
        "y = local.F<branch = b () => (float[2,2] r) { r = Relu(x) }>(x)",
        f"""{LOCAL} F <branch> (x) => (y) {{
            c = Constant<value = bool {{1}}>()
            y = If<then_branch: graph = @branch, else_branch: graph = @branch>(c)
        }}""",
    )
    assert operators(model) == ["Constant", "If", "Relu", "Relu"]
    onnx.checker.check_model(to_proto(model), full_check=True)


def test_a_returned_input_gets_an_identity():
    model, _ = inlined("y = local.F(x)", f"{LOCAL} F (a) => (a) {{ b = Neg(a) }}")
    assert [repr(node) for node in model.nodes()] == ["y = Identity(x)"]


def test_a_call_may_ask_for_fewer_outputs():
    model, _ = inlined("y = local.F(x)", f"{LOCAL} F (a) => (b, c) {{ b = Neg(a)  c = Abs(a) }}")
    assert operators(model) == ["Neg"]


def test_overloads_are_told_apart():
    overload = '<domain: "local", overload: "{}", opset_import: ["": 18]> F (a) => (b) {{ {} }}'
    model, _ = inlined(
        "t = local.F:two(x)  y = local.F:one(t)",
        overload.format("one", "b = Abs(a)") + overload.format("two", "b = Neg(a)"),
    )
    assert operators(model) == ["Neg", "Abs"]


def test_the_model_gains_the_imports_that_it_lacks():
    model, _ = inlined(
        "y = local.F(x)",
        '<domain: "local", opset_import: ["": 13]> F (a) => (b) { b = Softmax(a) }',
        header='<ir_version: 10, opset_import: ["local": 1]>',
    )
    assert (operators(model), model.header.opset) == (["Softmax"], 13)


@pytest.mark.parametrize(
    ("opset", "node", "reason"),
    [
        (17, "Softmax(a)", None),
        (13, "Relu(a)", None),
        (11, "Softmax(a)", "opsets differ"),
        (13, "ReduceMax<axes = [0]>(a)", "opsets differ"),
        (20, "Gelu(a)", "opsets differ"),
        (18, "local.F(a)", "recursive"),
    ],
)
def test_a_call_stays_if_its_body_cannot_stand_in_the_model(opset, node, reason):
    function = f'<domain: "local", opset_import: ["": {opset}, "local": 1]> F (a) => (b)'
    model, record = inlined("y = local.F(x)", f"{function} {{ b = {node} }}")
    assert record.declined == ({"inline-functions": {reason: 1}} if reason else {})
    assert record.changed == (reason is None) == (not model.header.functions)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("F(x, x, x)", "call does not fit the function"),
        ("F(x)", "returns an input that is left out"),
    ],
)
def test_a_wrong_call_stays(call, reason):
    _, record = inlined(f"y = local.{call}", f"{LOCAL} F (a, b) => (b) {{ c = Neg(a) }}")
    assert (record.changed, record.declined) == (False, {"inline-functions": {reason: 1}})


def test_a_spared_call_keeps_its_function():
    model = parse_model(
        f"""{HEADER} g (float x) => (float y) {{ [mine] t = local.F(x)  y = local.F(t) }}
        {LOCAL} F (a) => (b) {{ b = Neg(a) }}"""
    )
    run_pass(InlineFunctions, model, spare=lambda node: node.name == "mine")
    assert operators(model) == ["local::F", "Neg"]
    assert len(model.header.functions) == 1
