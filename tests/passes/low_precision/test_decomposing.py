"""A FakeQuantize becomes a quantizer and a dequantization, as its markup says."""

import numpy as np
import pytest
from fake_quantized import apply, assert_computes, graph, ops, reasons, written
from single_pass import run_pass

from graphmill.ir import DType
from graphmill.passes import find_pass
from graphmill.passes.low_precision.markup.restrictions import Restriction
from graphmill.passes.low_precision.toolkit.dequantization import get_dequantization
from graphmill.passes.low_precision.toolkit.limits import Limits

CONSTANTS = """double nil = {0}, double lo = {-1.28}, double hi = {1.27}, double mirror = {-1.27},
    double wide = {2.55}, double narrow = {0.51}, double off = {1.2345}, double top = {255},
    float[2,2,1,1] k = {0.5, -1.27, 1, 0.25}, float[2,4,1,1] k4 = {1, 0, 1, 0, 0.5, 1, 0, -1}"""
WEIGHTS = "w = FQ<levels = 255>(k, mirror, hi, mirror, hi)"
CENTRED = "a = FQ<levels = 256>(x, lo, hi, lo, hi)"


def text(nodes, output="float[?,?,?,?]"):
    return f"g (float[2,2,4,4] x) => ({output} y) <{CONSTANTS}> {{ {nodes} }}"


def decomposed(nodes, markup=None, rule="decompose-quantizer", **options):
    model = graph(text(nodes, **options))
    if markup is not None:
        run_pass(find_pass("markup-optimizations"), model, **markup)
    return model, apply(rule, model)


def views(model):
    nodes = [node for node in model.walk() if node.op == "DequantizeLinear"]
    return [get_dequantization(node.output) for node in nodes]


def test_activations_become_uint8_and_weights_take_their_natural_type():
    nodes = f"{CENTRED}  {WEIGHTS}  y = Conv(a, w)"
    model, _ = decomposed(nodes)
    assert ops(model) == "FQ DQ DQ Conv"
    x, w = views(model)
    assert (x.data.dtype, x.zero_point, x.scale) == (DType.UINT8, 128, np.float32(0.01))
    assert (w.data.dtype, w.zero_point) == (DType.INT8, 0)
    assert w.data.array().ravel().tolist() == [50, -127, 100, 25]
    assert_computes(model, written(graph(text(nodes))), 1e-6)


def test_a_restriction_chooses_the_type():
    markup = {"restrictions": (Restriction(op="Conv", ports=(0,), types=("int8",)),)}
    model, _ = decomposed(f"{CENTRED}  {WEIGHTS}  y = Conv(a, w)", markup)
    assert (views(model)[0].data.dtype, views(model)[0].zero_point) == (DType.INT8, 0)


def test_consumers_that_disagree_leave_it_whole():
    markup = {"restrictions": (Restriction(op="MatMul", ports=(0,), types=("int8",)),)}
    nodes = f"{CENTRED}  {WEIGHTS}  c = Conv(a, w)  p = MatMul(a, a)  y = Add(c, p)"
    _, record = decomposed(nodes, markup)
    assert reasons(record) == ["its consumers agree on no integer type"]


def test_limits_off_the_grid_stay():
    _, record = decomposed("y = FQ<levels = 256>(x, lo, off, lo, off)")
    assert reasons(record) == ["no QuantizeLinear of this opset has these limits"]


def test_a_cast_to_integers_makes_it_a_quantizer():
    nodes = "a = FQ<levels = 256>(x, lo, hi, nil, top)  y = Cast<to = 2>(a)"
    model, _ = decomposed(nodes, output="uint8[2,2,4,4]")
    assert (ops(model), model.outputs[0].dtype) == ("FQ", DType.UINT8)


def test_aligned_branches_share_a_scale_and_are_joined_as_integers():
    nodes = """a = FQ<levels = 256>(x, nil, wide, nil, wide)
        b = FQ<levels = 256>(x, nil, narrow, nil, narrow)  c = Concat<axis = 1>(a, b)
        w = FQ<levels = 255>(k4, mirror, hi, mirror, hi)  y = Conv(c, w)"""
    model, _ = decomposed(nodes, {}, "move-dequantization")
    assert ops(model) == "FQ FQ Concat DQ DQ Conv"
    assert views(model)[0].scale == np.float32(0.01)
    assert Limits.of(model.nodes()[1]).output_high == 51
    assert_computes(model, written(graph(text(nodes))), 0.0051)


@pytest.mark.parametrize("pool", ["GlobalAveragePool", "AveragePool<kernel_shape = [3, 3]>"])
def test_a_preserved_pool_is_quantized_like_its_input(pool):
    nodes = f"{CENTRED}  p = {pool}(a)  {WEIGHTS}  y = Conv(p, w)"
    model, record = decomposed(nodes, {}, "move-dequantization")
    assert record.fired["quantize-preserved-pool"] == 1
    assert ops(model).endswith("AveragePool FQ DQ DQ Conv")
    assert views(model)[0].has_parameters_of(views(model)[1])
    assert_computes(model, written(graph(text(nodes))), 0.009)
