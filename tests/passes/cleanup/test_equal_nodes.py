import pytest
from single_pass import run_pass

from graphmill.passes import MergeEqualNodes
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model

PAIR = """<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
    g (float[6] x, float[6] v, bool c) => (float[?] y) <float k = {{0.5}}> {{
        {}  {}  y = Concat<axis = 0>(a, b)
    }}"""
CHOICE = """If(c) <then_branch = t () => (float[6] {0}) {{ {0} = {1}(x) }},
    else_branch = e () => (float[6] {0}) {{ {0} = Neg(x) }}>"""


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Add(x, v)", "Add(v, x)"),
        ("Softmax(x)", "Softmax<axis = -1>(x)"),
        ("Clip(x, k)", 'Clip(x, k, "")'),
        (CHOICE.format("p", "Relu"), CHOICE.format("q", "Relu")),
    ],
)
def test_equal_nodes_merge(first, second):
    assert_rewrites(
        MergeEqualNodes,
        before=PAIR.format(f"a = {first}", f"b = {second}"),
        after=PAIR.format(f"a = {first}", "").replace("(a, b)", "(a, a)"),
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a = Sub(x, v)", "b = Sub(v, x)"),
        ("a = Elu<alpha = 0.1>(x)", "b = Elu<alpha = 0.2>(x)"),
        ("a = Clip(x, k)", 'b = Clip(x, "", k)'),
        ("a, a2 = Split<num_outputs = 2>(x)", "b, b2, b3 = Split<num_outputs = 3>(x)"),
        ("a = RandomUniformLike(x)", "b = RandomUniformLike(x)"),
        ("a = com.microsoft.Gelu(x)", "b = com.microsoft.Gelu(x)"),
        ("a = " + CHOICE.format("p", "Relu"), "b = " + CHOICE.format("q", "Abs")),
        tuple(f"{name} = " + CHOICE.format("p", "RandomUniformLike") for name in "ab"),
    ],
)
def test_lookalikes_stay(first, second):
    assert_unchanged(MergeEqualNodes, PAIR.format(first, second))


def test_skipped_and_spared_nodes_stay():
    text = PAIR.format("a = Relu(x)", "b = Relu(x)")
    assert_unchanged(MergeEqualNodes, text, skip=("Relu",))
    assert not run_pass(MergeEqualNodes, parse_model(text), spare=lambda node: True).changed


def test_chains_merge_and_outputs_keep_their_names():
    assert_rewrites(
        MergeEqualNodes,
        before="""g (float[2] x) => (float[2] y, float[2] z, float[2] w) {
            a = Abs(x)  b = Abs(x)  y = Neg(a)  i = Identity(y)  w = Exp(i)  z = Neg(b)
        }""",
        after="""g (float[2] x) => (float[2] y, float[2] z, float[2] w) {
            a = Abs(x)  y = Neg(a)  z = Identity(y)  w = Exp(z)
        }""",
    )


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("g (float[2] x) => (float[2] y, float[2] z) { y = Identity(x)  z = Identity(x) }", 18),
        (
            """g (float[2] x) => (seq(float[2]) y, seq(float[2]) z) {
                y = SequenceConstruct(x)  z = SequenceConstruct(x)
            }""",
            13,
        ),
    ],
)
def test_outputs_that_gain_nothing_or_cannot_be_copied_stay(text, opset):
    assert_unchanged(MergeEqualNodes, text, opset=opset, because="outputs need names of their own")


def test_a_body_reuses_what_comes_before_it_but_not_its_sibling_or_what_follows():
    text = """g (float[2] x, bool c) => (float[2] y) {{
        a = Abs(x)
        r = If(c) <
            then_branch = t () => (float[2] p) {{ {}  n = Neg(x)  p = Add(n, {}) }},
            else_branch = e () => (float[2] q) {{ q = Neg(x) }}>
        m = Neg(x)
        y = Sum(a, r, m)
    }}"""
    assert_rewrites(
        MergeEqualNodes, before=text.format("b = Abs(x)", "b"), after=text.format("", "a")
    )


def test_a_body_keeps_its_own_dequantization():
    assert_unchanged(
        MergeEqualNodes,
        """g (uint8[2] x, bool c) => (float[2] a, float[2] y) <float s = {0.5}> {
            a = DequantizeLinear(x, s)
            y = If(c) <
                then_branch = t () => (float[2] p) { d = DequantizeLinear(x, s)  p = Relu(d) },
                else_branch = e () => (float[2] q) { q = Neg(a) }>
        }""",
    )
