import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.fusions.softmax import log_softmax_fusion, softmax_fusion

AXES = "int64[1] middle = {1}, int64[1] last = {-1}, int64[2] both = {1, 2}"


def frame(rule=softmax_fusion, **options):
    return Frame(rule, "(float[N,3,4] x) => (float[N,3,4] y)", AXES, **options)


def written(peak, total):
    return f"m = ReduceMax{peak} d = Sub(x, m) e = Exp(d) s = ReduceSum{total} y = Div(e, s)"


def test_softmax_keeps_nan_and_masked_rows():
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    x[0, :, 0], x[0, 1, 1], x[0, 1, 2], x[0, 0, 3] = -np.inf, np.nan, np.inf, -np.inf
    nodes = written("(x, middle)", "(e, middle)")
    frame(samples=[{"x": x}]).rewrites(nodes, "y = Softmax<axis = 1>(x)")


def test_before_opset_13_only_the_last_axis_fuses():
    nodes = written("<axes = [2]>(x)", "<axes = [-1]>(e)")
    frame(opset=11).rewrites(nodes, "y = Softmax<axis = 2>(x)")
    nodes = written("<axes = [1]>(x)", "<axes = [1]>(e)")
    frame(opset=11).keeps(nodes, "Softmax cannot take these axes")


def test_softmax_subtracts_the_maximum_itself():
    shifted = "m = ReduceMax(x, last) d = Sub(x, m) "
    frame().rewrites(shifted + "y = Softmax(d)", "y = Softmax(x)")
    frame().keeps(shifted + "y = Softmax<axis = 1>(d)", "the reductions have different axes")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (written("(x, last)", "(e, middle)"), "the reductions have different axes"),
        (written("(x, both)", "(e, both)"), "Softmax cannot take these axes"),
        (written("(x, last)", "<noop_with_empty_axes = 1>(e)"), "axes are not known"),
        ("e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)", None),
    ],
)
def test_what_is_no_softmax(nodes, reason):
    frame().keeps(nodes, reason)


def test_log_softmax():
    fused = frame(log_softmax_fusion)
    fused.rewrites("s = Softmax<axis = 1>(x) y = Log(s)", "y = LogSoftmax<axis = 1>(x)")
    fused.keeps("s = Sigmoid(x) y = Log(s)")
