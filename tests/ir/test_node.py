"""What a node says about itself."""

import pytest
from round_trips import graph_of


def nodes(body, opset=18):
    head = "g (float[1,2] x, float[1,2] z, int64[1] n, bool c) => (float[1,2] x)"
    constants = "<int64[1] zero = {0}, bool yes = {1}, bool no = {0}, float half = {0.5}>"
    return graph_of(f"{head} {constants} {{ {body} }}", opset=opset).nodes()


@pytest.mark.parametrize(
    ("body", "opset", "axes"),
    [
        ("y = Squeeze<axes = [0]>(x)", 11, (0,)),
        ("y = Squeeze(x, zero)", 13, (0,)),
        ("y = Squeeze(x, n)", 13, None),
        ("y = Squeeze(x)", 11, ()),
        ("y = Squeeze(x)", 13, ()),
    ],
)
def test_a_parameter_reads_alike_in_every_opset(body, opset, axes):
    [node] = nodes(body, opset)
    assert node.ints("axes") == axes
    assert node.has("axes") == (axes != ())


def test_attributes_read_with_the_defaults_of_their_opset():
    [old], [new] = nodes("y = Softmax(x)", 11), nodes("y = Softmax(x)", 13)
    assert (old.attrs.int("axis"), new.attrs.int("axis")) == (1, -1)
    assert dict(new.attrs) == {}
    with pytest.raises(KeyError):
        new.attrs.int("other")


def test_a_float_is_set_as_a_file_holds_it():
    [node] = nodes("y = LeakyRelu(x)")
    node.set_attr("alpha", 0.1)
    assert node.attrs["alpha"] == 0.10000000149011612
    node.set_attr("alpha", None)
    assert "alpha" not in node.attrs


def branch(output, op):
    body = f"b () => (float[1,2] {output}1) {{ {output}1 = {op}(x) }}"
    return f"{output} = If(c) <then_branch = {body}, else_branch = {body}>"


@pytest.mark.parametrize(
    ("body", "equal"),
    [
        ("a = Add(x, z) b = Add(z, x)", True),
        ("a = Sub(x, z) b = Sub(z, x)", False),
        ("a = Sum(x, z, x) b = Sum(x, x, z)", False),
        ("a = Softmax(x) b = Softmax<axis = -1>(x)", True),
        ("a = Softmax(x) b = Softmax<axis = 0>(x)", False),
        ("a = LeakyRelu<alpha = 0.0>(x) b = LeakyRelu<alpha = -0.0>(x)", False),
        ("a = Clip(x, half) b = Clip(x, half, )", True),
        ("a = Clip(x, half) b = Clip(x, , half)", False),
        (branch("a", "Neg") + branch("b", "Neg"), True),
        (branch("a", "Neg") + branch("b", "Abs"), False),
    ],
)
def test_keys_are_equal_for_equal_computations(body, equal):
    first, second = nodes(body)
    assert (first.key() == second.key()) == equal


@pytest.mark.parametrize(
    ("body", "pure"),
    [
        ("y = Relu(x)", True),
        ("y = RandomNormalLike(x)", False),
        ("y = Dropout(x, half)", True),
        ("y = Dropout(x, half, no)", True),
        ("y = Dropout(x, half, yes)", False),
        ("y = Dropout(x, half, c)", False),
        ("y = acme.Relu(x)", False),
        (branch("y", "RandomNormalLike"), False),
    ],
)
def test_purity(body, pure):
    assert nodes(body)[0].is_pure == pure
