import pytest
from single_pass import run_pass

from graphmill.passes import TrimBodies
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model

BRANCHES = """g (float[2] x, bool c) => ({}) {{
    h = Exp(x)
    a, b = If(c) <
        then_branch = t () => (float[2] p, float[2] q) {{ p = Relu(h)  q = Abs(x) }},
        else_branch = e () => (float[2] r, float[2] s) {{ r = Tanh(x)  s = Neg(r) }}>
}}"""


def loop(outputs, states, arguments, results, nodes, used="float[2] y"):
    return f"""g (float[2] x, float[2] v) => ({used}) <int64 n = {{3}}, bool yes = {{1}}> {{
        {outputs} = Loop(n, yes{states}) <
            body = b (int64 i, bool go{typed(arguments)}) => (bool on{typed(results)}) {{
                {nodes if "on =" in nodes else "on = Identity(go) " + nodes}
            }}>
    }}"""


def typed(names):
    return "".join(f", float[2] {name}" for name in names.split())


def test_an_unused_output_leaves_both_branches():
    assert_rewrites(
        TrimBodies,
        before=BRANCHES.format("float[2] b"),
        after="""g (float[2] x, bool c) => (float[2] b) {
            b = If(c) <
                then_branch = t () => (float[2] q) { q = Abs(x) },
                else_branch = e () => (float[2] s) { r = Tanh(x)  s = Neg(r) }>
        }""",
    )


def test_used_outputs_and_spared_nodes_stay():
    assert_unchanged(TrimBodies, BRANCHES.format("float[2] a, float[2] b"))
    model = parse_model(BRANCHES.format("float[2] b"))
    assert not run_pass(TrimBodies, model, spare=lambda node: node.op == "If").changed


def test_a_state_that_feeds_only_itself_and_an_unused_stack_go():
    assert_rewrites(
        TrimBodies,
        before=loop("u, y, all", ", v, x", "a s", "b t e", "b = Add(a, s) t = Sin(s) e = Neg(a)"),
        after=loop("y", ", x", "s", "t", "t = Sin(s)"),
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "b = Cos(a)  t = Add(s, a)",
        "b = Cos(a)  t = Sin(s)  m = ReduceSum<keepdims = 0>(a)  on = Cast<to = 9>(m)",
        "b = Identity(s)  t = Identity(a)",
    ],
    ids=["feeds a used state", "decides the trip count", "swapped"],
)
def test_a_state_that_matters_stays(nodes):
    assert_unchanged(TrimBodies, loop("u, y", ", v, x", "a s", "b t", nodes))


@pytest.mark.parametrize(("result", "copy"), [("b", "b = Identity(a)"), ("a", "")])
def test_an_unchanged_state_becomes_a_capture(result, copy):
    used = "float[2] u, float[2] y"
    after = loop("y", ", x", "s", "t", "t = Add(s, v)", used)
    assert_rewrites(
        TrimBodies,
        before=loop("u, y", ", v, x", "a s", f"{result} t", f"{copy} t = Add(s, a)", used),
        after=after.removesuffix("}") + "u = Identity(v) }",
    )


def test_a_capture_is_not_hidden_by_a_state_of_its_name():
    assert_rewrites(
        TrimBodies,
        before=loop("u, y", ", v, x", "a v", "b t", "b = Identity(a)  t = Sub(v, a)"),
        after=loop("y", ", x", "s", "t", "t = Sub(s, v)"),
    )


def test_a_loop_that_changes_nothing_goes():
    assert_rewrites(
        TrimBodies,
        before=loop("y", ", x", "s", "t", "t = Identity(s)"),
        after="g (float[2] x, float[2] v) => (float[2] y) { y = Identity(x) }",
    )


def test_the_last_state_goes_only_from_opset_11():
    before = loop("u, y", ", v", "a", "b e", "b = Sin(a)  e = Neg(x)", "float[3,2] y")
    assert_unchanged(TrimBodies, before, opset=10)
    after = loop("y", "", "", "e", "e = Neg(x)", "float[3,2] y")
    assert_rewrites(TrimBodies, before=before, after=after, opset=11)


def test_quantized_weights_stay_a_state():
    assert_unchanged(
        TrimBodies,
        """g (float[2,32] x) => (float[2,32] y) <int64 n = {2}, int8[32,32] w, float[1,32] k> {
            u, y = Loop(n, "", w, x) <body = b (int64 i, bool go, int8[32,32] a, float[2,32] s)
                => (bool on, int8[32,32] b, float[2,32] t) {
                    on = Identity(go)  b = Identity(a)
                    d = DequantizeLinear<axis = 0, block_size = 32>(a, k)
                    t = MatMul(s, d)
                }>
        }""",
        opset=21,
    )


def test_a_dropped_state_frees_an_inner_output():
    choice = """{} = If(go) <then_branch = t () => ({}) {{ {} }},
        else_branch = e () => ({}) {{ {} }}>"""
    both = ("float[2] p, float[2] q", "p = Sin(s)  q = Cos(s)")
    one = ("float[2] q", "q = Cos(s)")
    assert_rewrites(
        TrimBodies,
        before=loop("u, y", ", v, x", "a s", "b t", choice.format("b, t", *both, *both)),
        after=loop("y", ", x", "s", "t", choice.format("t", *one, *one)),
    )


def test_a_scan_loses_its_axes_and_directions_with_the_ports():
    assert_rewrites(
        TrimBodies,
        before="""g (float[2] k, float[3,2] x, float[2,3] v) => (float[2,3] y) {
            u, all, y = Scan(k, x, v) <num_scan_inputs = 2,
                scan_input_axes = [0, 1], scan_input_directions = [0, 1],
                scan_output_axes = [0, 1], scan_output_directions = [1, 0],
                body = b (float[2] a, float[2] p, float[2] q)
                    => (float[2] b, float[2] e, float[2] f) {
                        b = Identity(a)  e = Neg(p)  f = Add(q, a)
                    }>
        }""",
        after="""g (float[2] k, float[3,2] x, float[2,3] v) => (float[2,3] y) {
            y = Scan(v) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [0],
                body = b (float[2] q) => (float[2] f) { f = Add(q, k) }>
        }""",
    )


def test_a_scan_keeps_the_input_that_sets_its_length():
    assert_unchanged(
        TrimBodies,
        """g (float[2] k, float[N,2] x) => (float[2] y) {
            y = Scan(k, x) <num_scan_inputs = 1,
                body = b (float[2] a, float[2] unread) => (float[2] b) { b = Sin(a) }>
        }""",
    )
