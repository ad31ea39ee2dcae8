import pytest
from single_pass import operators, run_pass

from graphmill.passes import EliminateDeadCode
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model


def test_dead_chains_go_at_every_depth():
    model = assert_rewrites(
        EliminateDeadCode,
        before="""g (float[2] x, bool c) => (float[2] y) <float[2] w> {
            a = Add(x, w)
            y = If(c) <
                then_branch = t () => (float[2] p) <float[2] k> { dead = Mul(a, k)  p = Relu(x) },
                else_branch = e () => (float[2] q) { q = Neg(x) }>
            b = Abs(y)
        }""",
        after="""g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <
                then_branch = t () => (float[2] p) { p = Relu(x) },
                else_branch = e () => (float[2] q) { q = Neg(x) }>
        }""",
    )
    assert not any(graph.initializers for graph in model.graphs())


def test_captures_inputs_and_defaults_stay():
    assert_unchanged(
        EliminateDeadCode,
        """g (float[2] x, bool c, float unused, float knob = {1}) => (float[2] y) {
            a = Relu(x)
            y = If(c) <
                then_branch = t () => (float[2] p) { p = Abs(a) },
                else_branch = e () => (float[2] q) { q = Neg(x) }>
        }""",
    )


@pytest.mark.parametrize(
    ("before", "after", "node"),
    [
        ("y, i", "y", "MaxPool<kernel_shape = [2]>(x)"),
        ("y, mask", "y", "Dropout(x)"),
        ("n, m, y", 'n, "", y', "LayerNormalization(x, s)"),
        ("all, y, c", '"", y', "LSTM<hidden_size = 1>(x, w, r)"),
    ],
)
def test_unused_optional_outputs_go(before, after, node):
    text = """g (float[2,2,3] x) => (float[?,?,?] y) <float[3] s, float[1,4,3] w, float[1,4,1] r> {{
        {} = {}
    }}"""
    assert_rewrites(
        EliminateDeadCode, before=text.format(before, node), after=text.format(after, node)
    )


@pytest.mark.parametrize(
    "node",
    [
        "t = Mul(x, s)  y, z = Split<num_outputs = 2>(t)",
        "y, m, v = BatchNormalization<training_mode = 1>(x, s, s, s, s)",
    ],
)
def test_outputs_that_decide_the_result_stay(node):
    assert_unchanged(
        EliminateDeadCode,
        f"g (float[4,2] x) => (float[?,2] y) <float[2] s = {{1, 2}}> {{ {node} }}",
    )


def test_uncalled_functions_and_unused_imports_go():
    text = """<ir_version: 9, opset_import: ["": 18, "a": 1, "b": 1, "c": 1, "ai.onnx.ml": 3]>
        g (float[2] x) => (float[2] y) {{ y = a.Outer(x)  {} }}
        <domain: "a", opset_import: ["b": 1]> Outer (x) => (y) {{ y = b.Inner(x) }}
        <domain: "b", opset_import: ["": 18]> Inner (x) => (y) {{ y = Relu(x) }}
        <domain: "c", opset_import: ["": 18]> Dead (x) => (y) {{ y = Neg(x) }}"""
    model = assert_rewrites(
        EliminateDeadCode, before=text.format("z = c.Dead(x)"), after=text.format("")
    )
    assert [function.name for function in model.header.functions.values()] == ["Outer", "Inner"]
    assert list(model.header.opsets) == ["", "a", "b"]


def test_a_spared_node_keeps_what_it_reads():
    model = parse_model("g (float x) => (float y) { a = Abs(x)  b = Neg(a)  y = Relu(x) }")
    assert not run_pass(EliminateDeadCode, model, spare=lambda node: node.op == "Neg").changed


def test_a_node_without_outputs_stays():
    model = parse_model("g (float x) => (float y) { a = Log(x)  y = Relu(x) }")
    model.nodes()[0].op = "debug::Print"
    model.nodes()[0].set_outputs([])
    assert not run_pass(EliminateDeadCode, model).changed
    assert operators(model) == ["debug::Print", "Relu"]
