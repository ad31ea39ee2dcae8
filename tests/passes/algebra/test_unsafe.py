import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes import Manager
from graphmill.passes.algebra.unsafe import monotone_argmax, random_dropout, single_softmax
from graphmill.passes.common import Simplify
from graphmill.testing import parse_model


def softmax(opset):
    return Frame(single_softmax, "(float[N,1,3] x) => (float[N,1,3] y)", opset=opset)


@pytest.mark.parametrize(("name", "fill"), [("Softmax", 1), ("LogSoftmax", 0)])
def test_softmax_of_one_element_is_constant(name, fill):
    after = f"s = Shape(x) y = ConstantOfShape<value = float[1] {{{fill}}}>(s)"
    softmax(13).rewrites(f"y = {name}<axis = 1>(x)", after)


@pytest.mark.parametrize(("axis", "opset"), [(1, 11), (0, 13), (-1, 13)])
def test_softmax_of_several_elements_stays(axis, opset):
    softmax(opset).keeps(f"y = Softmax<axis = {axis}>(x)", because="an axis may not have size 1")


def test_simplify_runs_it_only_on_request():
    model = parse_model(softmax(18).text("y = Softmax<axis = 1>(x)"))
    manager = Manager()
    manager.register_pass(Simplify)
    assert not manager.run_passes(model)
    manager.get_pass_config().enable("single-softmax")
    assert manager.run_passes(model)


def argmax(opset):
    samples = [{"x": np.random.default_rng(0).uniform(0.1, 3, (4, 5)).astype(np.float32)}]
    signature = "(float[N,5] x) => (int64[?] y)"
    return Frame(monotone_argmax, signature, opset=opset, samples=samples)


@pytest.mark.parametrize(
    ("rising", "opset"),
    [
        ("Exp", 7),
        ("Log", 13),
        ("Sqrt", 13),
        ("Softmax", 13),
        ("LogSoftmax", 13),
        ("Softmax<axis = 0>", 11),
    ],
)
def test_argmax_skips_a_rising_function(rising, opset):
    search = "y = ArgMax<axis = 1, keepdims = 0>"
    argmax(opset).rewrites(f"t = {rising}(x) {search}(t)", f"{search}(x)")


def test_argmax_across_the_softmax_stays():
    nodes = "t = Softmax(x) y = ArgMax<axis = 0, keepdims = 0>(t)"
    argmax(13).keeps(nodes, because="the axes may differ")


DROPOUT = Frame(
    random_dropout,
    "(float[N,3] x) => (float[?,3] y)",
    "float keep = {1}, float half = {0.5}, int64[2] size = {2, 3}",
)


@pytest.mark.parametrize(
    ("noise", "after"),
    [
        ("RandomUniform<shape = [2, 3], seed = 1.0>()", "y = Expand(keep, size)"),
        ("RandomUniformLike<seed = 1.0>(x)", "s = Shape(x) y = Expand(keep, s)"),
    ],
)
def test_dropout_that_keeps_everything_is_constant(noise, after):
    DROPOUT.rewrites(f"u = {noise} t = Add(keep, u) y = Floor(t)", after)


def test_real_dropout_stays():
    DROPOUT.keeps("u = RandomUniformLike(x) t = Add(u, half) y = Floor(t)", "c is not whole")
    DROPOUT.keeps("u = RandomUniformLike<high = 2.0>(x) t = Add(u, keep) y = Floor(t)")
