"""The clean-up around quantizers."""

import pytest
from dequantized_text import DQ, graph_of, moved
from dequantized_text import reasons as declines
from fake_quantized import apply, assert_computes, graph, ops, reasons, source, written

from graphmill.passes.low_precision.cleanup import fold_parameter_cast, join_dequantization

CONSTANTS = """double nil = {0}, double lo = {-1.28}, double hi = {1.27}, double off = {1.2345},
    double top = {255}, double[2,1,1] los = {-1.28, -0.64}, double[2,1,1] his = {1.27, 1.91},
    float s = {0.01}, uint8 z = {128}, float step = {0.03}, float odd = {0.0123}, float two = {2},
    float least = {-0.333}, float most = {0.777}, float[2,1,1] c = {0.5, -2},
    float[4] row = {1, 2, 3, 4}, float[4] k = {0.5, -1.28, 1, 0.25}"""
QUANTIZED = "j = FQ<levels = 256, to = 2>(r, lo, hi, nil, top)  y = DQ(j, s, z)"
PAIR = "i = Q(x, s, z)  a = DQ(i, s, z)"


def text(nodes):
    return f"g (float[2,2,4,4] x) => (float[2,2,4,4] y) <{CONSTANTS}> {{ {nodes} }}"


def cleaned(nodes, rule="clean-up-quantization", tolerance=0):
    model = graph(text(nodes))
    assert apply(rule, model).changed
    found = ops(model)
    assert_computes(model, written(graph(text(nodes))), tolerance)
    return found


@pytest.mark.parametrize(
    ("nodes", "after"),
    [
        (f"r = Relu(x)  {QUANTIZED}", "FQ Clip DQ"),
        (f"r = Clip(x, least, most)  {QUANTIZED}", "FQ Clip DQ"),
        (f"r = Clip(x, , two)  {QUANTIZED}", "FQ DQ"),
        (f"r = Mul(x, two)  {QUANTIZED}", "FQ DQ"),
    ],
)
def test_what_stands_before_a_quantizer(nodes, after):
    assert cleaned(nodes) == after


def test_a_pair_that_changes_nothing_goes_once_the_dequantization_has_reached_it():
    nodes = f"{PAIR}  t = Transpose<perm = [0, 1, 3, 2]>(a)  j = Q(t, s, z)  y = DQ(j, s, z)"
    model = graph(text(nodes))
    for name in ("read-quantization", "move-dequantization", "clean-up-quantization"):
        apply(name, model)
    assert ops(model) == "FQ Transpose DQ"
    assert_computes(model, source(text(nodes)))


def test_a_subtracted_constant_goes_into_the_output_limits():
    nodes = "a = FQ<levels = 256>(x, lo, hi, lo, hi)  y = Sub(a, step)"
    assert cleaned(nodes, "subtract-into-quantizer", 1e-6) == "FQ"


@pytest.mark.parametrize(
    ("nodes", "after"),
    [
        ("w = FQ<levels = 256>(k, lo, hi, lo, hi)", "DQ Add"),
        ("j = FQ<levels = 256, to = 2>(k, lo, hi, nil, top)  w = DQ(j, s, z)", "DQ Add"),
    ],
)
def test_a_quantized_constant_becomes_integers(nodes, after):
    assert cleaned(f"{nodes}  y = Add(x, w)", "fold-quantized-constant") == after


def test_a_factor_per_channel_becomes_a_depthwise_unit_on_request():
    nodes = f"{PAIR}  r = Mul(a, c)  {QUANTIZED}"
    assert cleaned(nodes, "multiply-to-group-convolution", 0.0101) == "Q DQ DQ Conv FQ DQ"
    assert not apply("clean-up-quantization", graph(text(nodes))).changed


@pytest.mark.parametrize(
    ("rule", "nodes", "reason"),
    [
        (
            "clip-behind-quantizer",
            f"r = Relu(x)  {QUANTIZED.replace('lo, hi', 'los, his')}",
            "the parameters are not per tensor",
        ),
        (
            "clip-behind-quantizer",
            f"r = Clip(x, , two)  {QUANTIZED}",
            "the quantizer implies the bounds",
        ),
        (
            "clip-behind-quantizer",
            f"r = Relu(x)  {QUANTIZED.replace(' y =', ' d =')}  y = Add(d, r)",
            "clip has another user",
        ),
        (
            "subtract-into-quantizer",
            "a = FQ<levels = 256>(x, lo, hi, lo, hi)  y = Sub(a, odd)",
            "the limits would leave the grid",
        ),
        (
            "subtract-into-quantizer",
            "a = FQ<levels = 256>(x, lo, hi, lo, hi)  y = Sub(a, row)",
            "the constant is not on the quantizer's axis",
        ),
        (
            "fold-quantized-constant",
            "w = FQ<levels = 100000>(k, lo, hi, lo, hi)  y = Add(x, w)",
            "no integer type holds its levels",
        ),
        (
            "multiply-to-group-convolution",
            f"{PAIR}  r = Mul(a, row)  {QUANTIZED}",
            "the factor is not per channel of an image or volume",
        ),
    ],
)
def test_near_misses(rule, nodes, reason):
    assert reasons(apply(rule, graph(text(nodes)))) == [reason]


SPELLED = "c = Cast<to = 1>(q)  f = Cast<to = 1>(z)  d = Sub(c, f)  y = Mul(d, s)"


def test_the_cast_of_a_zero_point_folds():
    assert ops(moved(fold_parameter_cast, SPELLED, exact=True)) == "Cast Sub Mul"


def test_a_view_that_is_written_out_becomes_one_node():
    assert ops(moved(join_dequantization, SPELLED, exact=True)) == "DQ"


@pytest.mark.parametrize(("x", "joins"), [(DQ["tensor"], True), ("x = Cast<to = 1>(q)", False)])
def test_weights_stay_written_out_unless_a_kernel_takes_them(x, joins):
    nodes = f"{x}  c = Cast<to = 1>(w)  v = Mul(c, ss)  y = MatMul(x, v)"
    if joins:
        assert ops(moved(join_dequantization, nodes, 4, "int8[4,4] w")) == "DQ DQ MatMul"
    else:
        assert not declines(fold_parameter_cast, graph_of(nodes, 4, "int8[4,4] w"))
        assert not declines(join_dequantization, graph_of(nodes, 4, "int8[4,4] w"))


def test_an_image_that_may_be_empty_gets_no_convolution():
    dynamic = text(f"{PAIR}  r = Mul(a, c)  {QUANTIZED}").replace("[2,2,4,4]", "[2,2,N,4]")
    record = apply("multiply-to-group-convolution", graph(dynamic))
    assert reasons(record) == ["the image may be empty"]
