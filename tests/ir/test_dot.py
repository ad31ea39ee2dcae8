import re

from graphmill.ir.dot import to_dot
from graphmill.testing import parse_model

TEXT = """g (float[N] x, bool c) => (float[N] y) <float k = {2}> {
    [scale] s = Mul(x, k)
    [choice] y = If(c) <
        then_branch = t () => (float[N] p) { [leak] p = LeakyRelu<alpha = 0.25>(s) },
        else_branch = e () => (float[N] q) { [flip] q = Neg(s) }>
}"""


def test_each_node_appears_once_with_its_details():
    model = parse_model(TEXT)
    model.nodes()[0].marks["no_fold"] = True
    dot = to_dot(model)
    assert [dot.count(name) for name in ("scale", "choice", "leak", "flip")] == [1] * 4
    assert r"Mul\nscale\ninput 1: float[] = 2.0\nno_fold: true" in dot
    assert "alpha = 0.25" in dot
    assert '"label"="float[N]", "style"="dashed"' in dot


def test_bodies_are_clusters():
    clusters = re.findall(r"subgraph cluster_\w+ \{(.*?)\n\}", to_dot(parse_model(TEXT)), re.DOTALL)
    assert [("then_branch" in text, "leak" in text) for text in clusters] == [
        (False, False),
        (True, True),
    ]


def test_names_stay_text():
    model = parse_model(TEXT)
    model.nodes()[0].name = 'a"]; b\\N &lt;\x00'
    assert 'a\\"]; b\\\\N &amp;lt;\ufffd' in to_dot(model)


def test_a_modifier_adds_attributes():
    dot = to_dot(parse_model(TEXT), lambda node: {"color": "red"} if node.op == "Neg" else None)
    [line] = [line for line in dot.splitlines() if '"red"' in line]
    assert "flip" in line
