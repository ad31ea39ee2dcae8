"""The default pipeline as a whole."""

import numpy as np
import pytest
from graph_text import Frame

import graphmill
from graphmill.passes import (
    CommonOptimizations,
    DataMovement,
    Decompositions,
    LateRules,
    OperatorFusions,
    PassConfig,
)
from graphmill.testing import parse_proto

WEIGHTS = "float[4,4] u, float[4,4] v, float[4,4] w, float[4,12] all, int64[3] parts = {4, 4, 4}"
SIBLINGS = "a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) y = Max(a, b, c)"


def frame(kind):
    return Frame(kind, "(float[N,4] x) => (float[N,4] y)", f"float zero = {{0}}, {WEIGHTS}")


@pytest.mark.parametrize(
    ("group", "before", "after"),
    [
        (OperatorFusions, "y = Max(x, zero)", "y = Relu(x)"),
        (DataMovement, "a = Transpose(x) b = Transpose(a) y = Relu(b)", "y = Relu(x)"),
    ],
)
def test_a_group_holds_the_rules_of_its_folders(group, before, after):
    frame(group).rewrites(before, after)


@pytest.mark.parametrize("kind", [LateRules, CommonOptimizations])
def test_siblings_merge_late(kind):
    merged = "p = MatMul(x, all) a, b, c = Split<axis = -1>(p, parts) y = Max(a, b, c)"
    frame(kind).rewrites(SIBLINGS, merged)


def test_decompositions_are_off_and_switch_their_inverses_off():
    frame(Decompositions).keeps("y = HardSwish(x)")
    config = PassConfig()
    config.enable("decompose-activation")
    assert config.is_disabled("hard-swish-fusion")


def test_shapes_are_inferred_afresh_at_the_end():
    """It is `reinfer-shapes` that sees that the Reshape which the rules leave does nothing."""
    halving = Frame(CommonOptimizations, "(float[N] x) => (float[?] y)", "int64[1] two = {2}")
    halving.options["samples"] = [{"x": np.ones(4, np.float32)}]
    nodes = "s = Shape(x) h = Div(s, two) e = Mul(h, two) r = Reshape<allowzero = 1>(x, e)"
    halving.rewrites(f"{nodes} y = Neg(r)", "y = Neg(x)")


def test_a_decomposition_wins_over_its_enabled_inverse():
    source = parse_proto("g (float[2] x) => (float[2] y) { y = Softplus(x) }")
    alone, _ = graphmill.optimize_model(source, enable=["decompose-softplus"])
    both, _ = graphmill.optimize_model(source, enable=["decompose-softplus", "softplus-fusion"])
    assert both.graph == alone.graph != source.graph
