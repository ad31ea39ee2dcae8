import pytest
from single_pass import operators, run_pass

from graphmill.passes import UnrollIf
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model

CHOICE = """y = If(c) <
    then_branch = t () => (float[N,3] p) { [taken] h = Relu(x)  p = Abs(h) },
    else_branch = e () => (float[N,3] q) { q = Neg(x) }>"""
CONSTANT = f"g (float[N,3] x) => (float[N,3] y) <bool c = {{1}}> {{ {CHOICE} }}"
BY_SHAPE = """g (float[N,3] x) => (float[N,3] y) <int64 axis = {{{}}}, int64 two = {{2}}> {{
    s = Shape(x)  n = Gather(s, axis)  c = Equal(n, two)  {}
}}"""


def test_a_constant_condition():
    model = assert_rewrites(
        UnrollIf,
        before=CONSTANT,
        after="g (float[N,3] x) => (float[N,3] y) { h = Relu(x)  y = Abs(h) }",
    )
    assert (model.nodes()[0].name, model.nodes()[0].output.name) == ("taken", "h")
    assert not model.initializers


def test_a_condition_that_follows_from_a_static_size():
    assert_rewrites(
        UnrollIf,
        before=BY_SHAPE.format(1, CHOICE),
        after="g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }",
    )


@pytest.mark.parametrize(
    "text",
    [
        BY_SHAPE.format(0, CHOICE),
        f"g (float[N,3] x, bool c = {{1}}) => (float[N,3] y) {{ {CHOICE} }}",
    ],
)
def test_a_condition_that_a_run_decides_stays(text):
    assert_unchanged(UnrollIf, text)


def test_a_protected_if_stays():
    model = parse_model(CONSTANT)
    assert not run_pass(UnrollIf, model, spare=lambda node: node.op == "If").changed
    model.nodes()[0].marks["no_fold"] = True
    assert not run_pass(UnrollIf, model).changed


def test_nested_ifs_with_clashing_names_vanish():
    model = assert_rewrites(
        UnrollIf,
        before="""g (float[N] x) => (float[N] y) <bool yes = {1}> {
            a = If(yes) <
                then_branch = t () => (float[N] out) <float k = {2}> { [n] t = Mul(x, k)
                    out = Tanh(t) },
                else_branch = e () => (float[N] out) { out = Neg(x) }>
            b = If(yes) <
                then_branch = t () => (float[N] r) <bool no = {0}> {
                    r = If(no) <
                        then_branch = t () => (float[N] out) { out = Abs(x) },
                        else_branch = e () => (float[N] out) <float k = {5}> { [n] t = Add(x, k)
                            out = Mul(t, a) }>
                },
                else_branch = e () => (float[N] out) { out = Neg(x) }>
            y = Sub(a, b)
        }""",
        after="""g (float[N] x) => (float[N] y) <float j = {2}, float k = {5}> {
            s = Mul(x, j)  a = Tanh(s)  t = Add(x, k)  b = Mul(t, a)  y = Sub(a, b)
        }""",
    )
    assert len({node.name for node in model.nodes() if node.name}) == 2


def test_results_that_are_initializers_or_unused():
    assert_rewrites(
        UnrollIf,
        before="""g (float[2] x) => (float[2] a, float[2] k) <bool c = {1}> {
            a, k, unused = If(c) <
                then_branch = t () => (float[2] p, float[2] w, float[2] u)
                    <float[2] w = {1, 2}> { p = Relu(x)  u = Exp(x) },
                else_branch = e () => (float[2] q, float[2] r, float[2] s) {
                    q = Neg(x)  r = Neg(x)  s = Neg(x) }>
        }""",
        after="g (float[2] x) => (float[2] a, float[2] k) <float[2] k = {1, 2}> { a = Relu(x) }",
    )


def test_a_repeated_result_gets_an_identity():
    # onnxruntime leaves one of the source's two outputs unwritten, so there is nothing to compare.
    branch = "() => (float[2] p, float[2] p) { p = Relu(x) }"
    model = parse_model(
        f"""g (float[2] x) => (float[2] a, float[2] b) <bool c = {{1}}> {{
            a, b = If(c) <then_branch = t {branch}, else_branch = e {branch}>
        }}"""
    )
    run_pass(UnrollIf, model)
    assert [repr(node) for node in model.nodes()] == ["a = Relu(x)", "b = Identity(a)"]


def test_a_result_that_is_an_outer_input_gets_an_identity():
    model = parse_model(
        """g (float[2] x) => (float[2] y) <bool c = {1}> {
            y = If(c) <then_branch = t () => (float[2] x) {},
                else_branch = e () => (float[2] q) { q = Neg(x) }>
        }"""
    )
    run_pass(UnrollIf, model)
    assert [repr(node) for node in model.nodes()] == ["y = Identity(x)"]


def test_a_repeated_sequence_needs_opset_14():
    branch = "() => (seq(float[2]) s, seq(float[2]) s) { s = SequenceConstruct(x) }"
    text = f"""g (float[2] x) => (seq(float[2]) a, seq(float[2]) b) <bool c = {{1}}> {{
        a, b = If(c) <then_branch = t {branch}, else_branch = e {branch}>
    }}"""
    old, new = (parse_model(text, opset=opset) for opset in (13, 14))
    assert run_pass(UnrollIf, old).declined == {"unroll-if": {"Identity cannot copy an output": 1}}
    run_pass(UnrollIf, new)
    assert operators(new) == ["SequenceConstruct", "Identity"]


def test_inside_a_loop_and_around_one():
    loop = """y = Loop(n, "", x) <body = b (int64 i, bool go, float[2] s)
        => (bool on, float[2] r) {{ on = Identity(go)  {} }}>"""
    inner = """r = If(c) <then_branch = t () => (float[2] p) <float k = {3}> { p = Mul(s, k) },
        else_branch = e () => (float[2] q) { q = Neg(s) }>"""
    assert_rewrites(
        UnrollIf,
        before=f"""g (float[2] x) => (float[2] z) <bool c = {{1}}, int64 n = {{2}}> {{
            z = If(c) <then_branch = t () => (float[2] y) {{ {loop.format(inner)} }},
                else_branch = e () => (float[2] q) {{ q = Neg(x) }}>
        }}""",
        after=f"""g (float[2] x) => (float[2] y) <float k = {{3}}, int64 n = {{2}}> {{
            {loop.format("r = Mul(s, k)")}
        }}""",
    )
