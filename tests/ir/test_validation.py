from dataclasses import replace

import onnxruntime
import pytest

from graphmill.formats.onnx import from_proto
from graphmill.ir import DType, Port, Type, Value
from graphmill.ir.tensor import Payload, Span
from graphmill.ir.validation import find_faults
from graphmill.testing import parse_model, parse_proto

CHAIN = """g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    [first] a = Add(x, w)
    [second] b = Relu(a)
    [third] y = Neg(b)
}"""
BRANCHES = """g (float[2] x, bool c) => (float[2] y) {
    [choice] r = If(c) <
        then_branch = t () => (float[2] p) { [inner] p = Relu(x) },
        else_branch = e () => (float[2] q) { q = Neg(x) }>
    [last] y = Abs(r)
}"""
HEADER = '<ir_version: 9, opset_import: ["": 18, "local": 1, "com.microsoft": 1]>'
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def named(model, name):
    return next(node for node in model.walk() if node.name == name)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (14, "y = SimplifiedLayerNormalization<axis = -1>(x, w)"),
        (14, "y = LayerNormalization<axis = -1>(x, w)"),
        (17, "y = LayerNormalization<exporter = 1>(x, w)"),
        (18, "y = Relu<__private = 1>(x)"),
        (18, "y = com.microsoft.Gelu(x)"),
        (18, 'y = Clip(x, "", "")'),
        (
            18,
            """no = Constant<value = bool {0}>()
            y = If(no) <
                then_branch = t () => (float[?] p) <int64[1] s = {5}> { p = Reshape(x, s) },
                else_branch = e () => (float[2] r) { r = Neg(x) }>""",
        ),
    ],
)
def test_what_the_runtime_runs_is_valid(opset, nodes):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]>'
    proto = parse_proto(f"{header} g (float[2] x) => (float[?] y) <float[2] w> {{ {nodes} }}")
    onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": [1.0, 2.0]})
    assert find_faults(from_proto(proto)) == []


def test_nodes_may_share_a_name():
    assert find_faults(parse_model(CHAIN.replace("second", "first"))) == []


@pytest.mark.parametrize(
    ("node", "fault"),
    [
        ("y = Relu(x, x)", "has 2 inputs, but Relu allows 1"),
        ("y = Add(x)", "has 1 inputs, but Add needs 2"),
        ("y, z = Relu(x)", "has 2 outputs, but Relu allows 1"),
        ('y = Add("", x)', 'leaves out the input "A", which Add needs'),
        ("y = Add(x, i)", "mixes tensor(float) and tensor(int64), where Add needs one type"),
        ("y = Gather(x, x)", 'gives tensor(float) as "indices", which Gather does not take'),
        ("y = Concat(x, x)", 'lacks the attribute "axis", which Concat needs'),
        ("y = Softmax<axis = 0.5>(x)", 'gives "axis" as FLOAT, but Softmax takes INT'),
        ("y = Relu<a = 1>(x)", 'has the attribute "a", which Relu does not have at opset 18'),
        ("y = Gelu(x)", "is a Gelu, which opset 18 does not have yet"),
        ("y = Elu<alpha: float = @a>(x)", 'takes "alpha" from a caller, but is in no function'),
    ],
)
def test_a_node_must_fit_its_schema(node, fault):
    model = parse_model(f"g (float[2] x, int64[2] i) => (float[2] y) {{ [n] {node} }}")
    assert find_faults(model) == [f'node "n" {fault}']


def test_a_cycle_and_a_type_clash_are_both_named():
    model = parse_model(CHAIN)
    named(model, "first").set_input(0, named(model, "second").output)
    named(model, "first").inputs[1].type = Type(DType.INT64, (2,))
    faults = find_faults(model)
    assert 'a cycle runs through "first", "second"' in faults
    assert any(fault.startswith('node "first" mixes') for fault in faults)


def test_wrong_order_is_no_cycle():
    model = parse_model(CHAIN)
    model.remove(first := named(model, "first"))
    model.insert(first)
    assert find_faults(model) == ['node "second" reads "a", before node "first" makes it']


def test_a_removed_producer():
    model = parse_model(CHAIN)
    model.remove(named(model, "second"))
    assert find_faults(model) == ['node "third" reads "b", which nothing defines']


def test_a_value_with_two_definitions():
    model = parse_model(CHAIN)
    model.initializers[model.inputs[0]] = None
    assert find_faults(model) == ['"x" is defined twice']


def test_use_lists_are_checked_both_ways():
    model = parse_model(CHAIN)
    named(model, "third").inputs = (model.inputs[0],)
    assert find_faults(model) == [
        'node "third" is missing from the users of "x"',
        'node "third" is among the users of "b", but does not read it',
    ]


def test_a_body_keeps_its_values_to_itself():
    model = parse_model(BRANCHES)
    named(model, "last").set_input(0, named(model, "inner").output)
    assert find_faults(model) == ['node "last" reads "p", which is out of its scope']


def test_a_body_cannot_return_an_outer_value():
    model = parse_model(BRANCHES)
    named(model, "inner").graph.set_outputs([Port(model.inputs[0])])
    assert find_faults(model) == ['node "choice" returns the outer value "x" without an Identity']


def test_a_body_must_fit_its_owner():
    model = parse_model(BRANCHES)
    named(model, "inner").graph.set_outputs([])
    assert find_faults(model) == [
        'node "choice" needs a body with 0 inputs and 1 outputs, not 0 and 0'
    ]


def test_the_interface_has_distinct_names_and_defined_outputs():
    model = parse_model(CHAIN)
    model.set_outputs([Port(Value(model, "x"))])
    assert find_faults(model) == [
        '2 different inputs or outputs are named "x"',
        'nothing defines the output "x"',
    ]


def test_sizes_of_constants_are_checked_without_reading_them(tmp_path):
    model = parse_model(CHAIN)
    [weight] = model.initializers
    weight.tensor = replace(weight.tensor, payload=Payload(Span(tmp_path / "absent", 0, 7)))
    assert find_faults(model) == ['constant "w" has 7 bytes, but float[2] takes 8']


def test_a_recorded_shape_that_inference_contradicts():
    model = parse_model(CHAIN)
    model.outputs[0].type = Type(DType.FLOAT, (3,))
    assert find_faults(model) == ['"y" is recorded as float[3], but node "third" gives float[2]']


@pytest.mark.parametrize(
    ("call", "body", "faults"),
    [
        ("local.F(x)", "b = Relu(a)", []),
        ("Relu(x)", "b = Relu(a, a)", []),
        ("local.F(x, x)", "b = Relu(a)", ['node "n" has 2 inputs, but function "F" has 1']),
        ("local.F(x)", "b = local.F(a)", ['function "F" calls itself']),
        (
            "local.F(x)",
            "[m] b = Relu(a, a)",
            ['in function "F": node "m" has 2 inputs, but Relu allows 1'],
        ),
    ],
)
def test_functions_that_are_called(call, body, faults):
    text = f"""{HEADER} g (float[2] x) => (float[2] y) {{ [n] y = {call} }}
        {LOCAL} F (a) => (b) {{ {body} }}"""
    assert find_faults(parse_model(text)) == faults
