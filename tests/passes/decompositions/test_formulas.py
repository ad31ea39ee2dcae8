"""Activations, normalizations and reductions, written out."""

import numpy as np
import pytest

import graphmill
from graphmill.passes import find_pass
from graphmill.testing import assert_unchanged, parse_proto

CONSTANTS = """<float[4] s, float[4] b, float[6] gamma, float[6] beta, int64[1] last = {-1},
    float[6] var = {1, 2, 3, 0.5, 1, 1}, int64[2] space = {2, 3}, int64[1] channels = {1}>"""
X = np.random.default_rng(0).normal(size=(2, 6, 3, 4)).astype(np.float32) * 3
EXTREME = X.copy()
EXTREME[0, 0], EXTREME[0, 1], EXTREME[1, 0, 0] = -np.inf, 0, [100, -100, np.inf, np.nan]


def model(nodes, rank=4, x="float[N,6,3,4] x"):
    return f"g ({x}) => (float[{','.join('?' * rank)}] y) {CONSTANTS} {{ {nodes} }}"


def check(rule, nodes, opset, rank=4, samples=(X,)):
    source = parse_proto(model(nodes, rank), opset=opset)
    _, result = graphmill.optimize_model(
        source, samples=[{"x": x} for x in samples], enable=[rule], rtol=1e-5
    )
    assert (result.status, result.disabled_rules) == ("verified", [])
    assert source.graph.node[0].op_type not in result.operators_after


@pytest.mark.parametrize(
    "node",
    [
        "Gelu",
        'Gelu<approximate = "tanh">',
        "HardSwish",
        "HardSigmoid<alpha = 0.3>",
        "Mish",
        "Swish<alpha = 2.0>",
        "Softsign",
        "Celu<alpha = 2.0>",
    ],
)
def test_activations(node):
    check("decompose-activation", f"y = {node}(x)", 24, samples=(X, EXTREME))


def test_softplus_does_not_overflow():
    check("decompose-softplus", "y = Softplus(x)", 18, samples=(X, EXTREME))


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax"])
def test_softmax(kind, opset):
    check("decompose-softmax", f"y = {kind}<axis = 2>(x)", opset, samples=(X, X * 100))


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("y = LayerNormalization<epsilon = 0.1>(x, s, b)", 17),
        ("n, m, i = LayerNormalization(x, s) t = Add(n, m) y = Mul(t, i)", 18),
        ("y = RMSNormalization<epsilon = 0.1>(x, s)", 23),
        ("y = InstanceNormalization(x, gamma, beta)", 11),
        ("y = GroupNormalization<num_groups = 2>(x, gamma, beta)", 21),
        ("y = MeanVarianceNormalization(x)", 13),
        ("y = LpNormalization<p = 1>(x)", 13),
    ],
)
def test_norms(nodes, opset):
    check("decompose-norm", nodes, opset, samples=(X, np.where(X > 0, X, 0)))


def test_batchnorm():
    check("decompose-batchnorm", "y = BatchNormalization(x, gamma, beta, beta, var)", 15)
    training = "y, m, v = BatchNormalization<training_mode = 1>(x, gamma, beta, beta, var)"
    assert_unchanged(find_pass("decompose-batchnorm"), model(training), because="training mode")


@pytest.mark.parametrize("kind", ["L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
def test_reductions(kind):
    check("decompose-reduce", f"y = Reduce{kind}<keepdims = 0>(x, last)", 18, 3, (X, X * 100))


@pytest.mark.parametrize("axes", ["space", "last"])
@pytest.mark.parametrize("kind", ["Mean", "Max"])
def test_reductions_as_pools(kind, axes):
    check("reduce-to-pool", f"y = Reduce{kind}(x, {axes})", 18)


def test_a_reduction_of_channels_is_no_pool():
    text = model("y = ReduceMean(x, channels)")
    assert_unchanged(find_pass("reduce-to-pool"), text, because="the axes are not the spatial ones")


def test_a_reduction_of_nothing_is_no_pool():
    text = """g (float[2,0,3] x) => (float[2,0,1] y, int64[3] z) <int64[1] last = {-1}> {
        y = ReduceMax(x, last)  z = Shape(x) }"""
    assert_unchanged(find_pass("reduce-to-pool"), text, because="the input is empty")
