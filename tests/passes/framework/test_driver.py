"""What the driver does for every rule. The rules here are made up, and not all are identities."""

import numpy as np
import pytest

from graphmill.ir import Const, DType, Node, Value
from graphmill.ir.store import Store
from graphmill.ir.tensor import Span
from graphmill.passes import (
    BackwardGraphRewrite,
    Decline,
    GraphRewrite,
    Manager,
    MatcherPass,
    PassContext,
    RuleError,
    op,
    p,
    rule,
)
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model


@rule(op.Neg(op.Neg(p.x)))
def demo_double_neg(m, x: Value):
    return x


@rule(op.Abs(op.Neg(p.x)))
def demo_abs_neg(m, x: Value):
    return m.op.Abs(x)


@rule(p.x - p.y)
def demo_sub(m, x: Value, y: Value):
    return x + m.op.Neg(y)


@rule(p.x + op.Neg(p.y))
def demo_add(m, x: Value, y: Value):
    return x - y


@rule(op.Sqrt(p.x * p.x))
def demo_norm(m, x: Value):
    return m.op.Max(x, m.op.Neg(x))


@rule(p.x * p.c)
def demo_halves(m, x: Value, c: Const, *, factor: float = 0.5):
    if x.produced_by("Sum"):
        return Decline("done")
    return m.op.Sum(*[x] * round(1 / factor)) * m.map_rows(c, lambda piece, _: piece * factor)


def vector(body, constants=""):
    return f"g (float[N] x) => (float[N] y) {constants} {{ {body} }}"


def rewrite(text, *rules, group=GraphRewrite, context=None):
    manager, model = Manager(), parse_model(text)
    members = manager.register_pass(group)
    for kind in rules:
        members.add_matcher(kind)
    manager.run_passes(model, context)
    return model


@pytest.mark.parametrize("backward", [False, True])
def test_chained_rules_finish_in_one_call(backward):
    assert_rewrites(
        GraphRewrite,
        before=vector("a = Neg(x) b = Neg(a) c = Neg(b) y = Abs(c)"),
        after=vector("y = Abs(x)"),
        rules=("demo-abs-neg", "demo_double_neg"),
        backward=backward,
    )


@pytest.mark.parametrize(("group", "order"), [(GraphRewrite, "ay"), (BackwardGraphRewrite, "ya")])
def test_the_worklist_runs_in_either_direction(group, order):
    seen = []

    class Watch(MatcherPass):
        pattern = op.Neg(p.x)

        def rewrite(self, match):
            seen.append(match.root.output.name)
            return Decline("only watching")

    rewrite(vector("a = Neg(x) y = Neg(a)"), Watch, group=group)
    assert "".join(seen) == order


def test_nested_groups_are_flattened():
    class Inner(GraphRewrite):
        def __init__(self):
            self.add_matcher(demo_abs_neg)

    model = rewrite(vector("a = Neg(x) y = Abs(a)"), Inner)
    assert [node.op for node in model.nodes()] == ["Abs"]


def test_rules_that_cycle_are_named():
    with pytest.raises(RuleError, match="demo-add, demo-sub"):
        rewrite(vector("a = Relu(x) y = Sub(x, a)"), demo_sub, demo_add)


def test_a_replacement_keeps_names_and_gathers_provenance():
    model = parse_model(vector('["neg"] a = Neg(x) ["abs"] b = Abs(a) y = Tanh(b)'))
    for node in model.nodes():
        node.sources = (node.name,)
    model.nodes()[0].marks["keep_precision"] = "asked"
    manager = Manager()
    manager.register_pass(demo_abs_neg)
    manager.run_passes(model)
    new = model.nodes()[0]
    assert (new.name, new.output.name, set(new.sources)) == ("abs", "b", {"neg", "abs"})
    assert (new.rules, new.marks) == (("demo-abs-neg",), {"keep_precision": "asked"})


def test_an_output_that_would_be_an_input_gets_an_identity():
    before = vector("a = Neg(x) y = Neg(a)")
    assert_rewrites(demo_double_neg, before=before, after=vector("y = Identity(x)"))


def branches(then):
    return f"""g (float[N] x, bool flag) => (float[N] y) {{
        outer = Neg(x)
        y = If(flag)<then_branch = t () => (float[N] a) {{ {then} }},
                     else_branch = e () => (float[N] b) {{ b = Relu(outer) }}>
    }}"""


def test_rules_run_in_bodies_but_not_across_their_border():
    before, after = branches("n = Neg(outer) a = Abs(n)"), branches("a = Abs(outer)")
    assert_rewrites(demo_abs_neg, before=before, after=after)
    assert_unchanged(demo_abs_neg, after)


def test_a_shared_value_stays_unless_nodes_would_increase():
    assert_rewrites(
        demo_abs_neg,
        before=vector("n = Neg(x) a = Abs(n) y = Mul(a, n)"),
        after=vector("n = Neg(x) a = Abs(x) y = Mul(a, n)"),
    )
    text = vector("s = Mul(x, x) r = Sqrt(s) y = Add(r, s)")
    assert_unchanged(demo_norm, text, because="a shared value would add nodes")


def returning(build, pattern=None):
    class Made(MatcherPass):
        def rewrite(self, match):
            return build(match, match["x"])

    Made.pattern = pattern or op.Tanh(p.x)
    return Made


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda m, x: m.op.Cast(x, to=DType.DOUBLE), "the type would change"),
        (lambda m, x: m.op.Unsqueeze(x, axes=[0]), "the shape would change"),
        (lambda m, x: m.op.Concat(x, x, axis=0), "the shape would change"),
        (lambda m, x: x * 1e39, "constant overflows"),
        (lambda m, x: x * 1e-45, "constant underflows"),
        (lambda m, x: m.op.Gelu(x), "needs opset 20"),
        (lambda m, x: m.op.BitwiseNot(x), "the runtime has no kernel for this type"),
        (lambda m, x: x * m.op.ReduceSum(m.const(np.ones(999), like=x)), "the model would grow"),
    ],
)
def test_the_driver_declines_by_itself(build, reason):
    assert_unchanged(returning(build), vector("y = Tanh(x)"), because=reason)


def test_every_used_output_needs_a_replacement():
    kind = returning(lambda m, x: x, op.Dropout(p.x))
    text = "g (float[N] x) => (float[N] y, bool[N] mask) { y, mask = Dropout(x) }"
    assert_unchanged(kind, text, because="another output is used")


def test_a_decline_leaves_no_trace():
    def stage_then_decline(m, x):
        m.op.NonZero(x)
        return Decline("changed my mind")

    model = rewrite(vector("y = Tanh(x)"), returning(stage_then_decline))
    assert (model.header.symbols, len(model.inputs[0].uses)) == (0, 1)


def test_siblings_are_replaced_together():
    @rule(op.Slice(p.x).named("left").where(lambda value: value.name == "b"))
    def demo_split(m, x: Value, left: Node):
        halves = m.node_with_outputs(2, "Split", x, split=[2, 2]).outputs
        m.replace(next(user for user in x.users if user is not left).output, halves[0])
        return halves[1]

    head = "g (float[4] x) => (float[2] y)"
    assert_rewrites(
        demo_split,
        before=head
        + """<int64[1] i = {0}, int64[1] j = {2}, int64[1] k = {4}> {
            a = Slice(x, i, j) r = Relu(a) b = Slice(x, j, k) y = Sub(r, b) }""",
        after=head + "<int64[2] s = {2, 2}> { a, b = Split(x, s) r = Relu(a) y = Sub(r, b) }",
    )


def test_keyword_parameters_are_options():
    assert_rewrites(
        demo_halves,
        before=vector("y = Mul(x, c)", "<float c = {8}>"),
        after=vector("s = Sum(x, x, x, x) y = Mul(s, c)", "<float c = {2}>"),
        factor=0.25,
    )


def test_large_new_constants_leave_memory(tmp_path):
    text = "g (float[1] x) => (float[3000,1000] y) <float[3000,1000] c> { y = Mul(x, c) }"
    model = rewrite(text, demo_halves, context=PassContext(store=Store(tmp_path)))
    [halved] = model.initializers
    [original] = parse_model(text).initializers
    assert isinstance(halved.tensor.payload.place, Span)
    np.testing.assert_array_equal(halved.array(), original.array() / 2)


def test_firings_and_declines_are_counted_once_for_each_node():
    context = PassContext()
    text = vector("a = Mul(x, c) b = Mul(x, x) y = Mul(a, b)", "<float c = {8}>")
    rewrite(text, demo_halves, context=context)
    record = context.recorder.record(True)
    assert record.fired == {"demo-halves": 1}
    assert record.declined == {"demo-halves": {"done": 1, "c is not a constant": 2}}


def test_a_long_chain_needs_no_recursion():
    body = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(4000))
    model = rewrite(vector(f"v0 = Relu(x) {body} y = Tanh(v4000)"), demo_double_neg)
    assert [node.op for node in model.nodes()] == ["Relu", "Tanh"]


def test_an_identity_that_names_an_output_stays():
    kind = returning(lambda m, x: x, op.Identity(p.x))
    assert_unchanged(kind, vector("y = Identity(x)"), because="an output needs a node of its own")


def test_a_rule_stops_looking_at_the_siblings_of_very_many_nodes():
    seen = []

    @rule(op.Elu(p.x))
    def demo_count_siblings(m):
        seen.append(len(m.siblings()))
        return Decline("only looking")

    nodes = " ".join(f"y{n} = Elu(x)" for n in range(500))
    model = parse_model(f"g (float x) => (float y0) {{ {nodes} }}")
    manager, context = Manager(), PassContext()
    manager.register_pass(demo_count_siblings)
    manager.run_passes(model, context)
    assert 0 < len(seen) < 50 and set(seen) == {500}
    assert "too many neighbours to look at" in context.recorder.declined["demo-count-siblings"]
