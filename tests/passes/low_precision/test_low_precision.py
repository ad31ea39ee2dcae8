"""The whole pipeline, on generated networks."""

import numpy as np
import onnx
import pytest
import quantized_networks as networks
from quantized_networks import Network, reloaded
from single_pass import operators, run_pass
from text_models import noise

from graphmill import optimize_model
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import (
    LowPrecision,
    PassConfig,
    PassContext,
    PrepareQuantization,
    ReadQuantization,
    Step,
    TidyQuantization,
)
from graphmill.passes.framework.composite import expand
from graphmill.passes.low_precision.markup.restrictions import Restriction
from graphmill.runtime.executed import executed_layers
from graphmill.runtime.session import open_session
from graphmill.testing import parse_model, parse_proto

FORMS = ["qdq", "qoperator", "integer"]
LAYERS = {
    networks.plain: 2,
    networks.residual: 4,
    networks.branches: 3,
    networks.attention: 5,
    networks.conditional: 4,
    networks.captured: 2,
}


def lowered(source, **options):
    run_pass(LowPrecision, model := from_proto(source), **options)
    onnx.checker.check_model(result := to_proto(model), full_check=True)
    return result


def sqnr(source, result):
    """Of the result on the runtime's integer kernels, against the source in float operators."""
    shape = [dim.dim_value or 4 for dim in source.graph.input[0].type.tensor_type.shape.dim]
    [expected], [actual] = (
        open_session(model.SerializeToString(), optimize=fuses).run({"x": noise(*shape)}).values()
        for model, fuses in ((source, False), (result, True))
    )
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-30))


def on_integers(model, folder):
    onnx.save(model, path := folder / "model.onnx")
    return [layer.is_integer for layer in executed_layers(path)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("build", LAYERS)
def test_every_layer_runs_on_integers(build, form, tmp_path):
    source = build(Network(np.int8))
    result = lowered(source, form=form)
    assert sqnr(source, result) > 35
    assert on_integers(result, tmp_path) == [True] * LAYERS[build]
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("build", [networks.plain, networks.conditional])
def test_a_pool_reads_integers_and_no_mark_is_left(build, form):
    run_pass(LowPrecision, model := from_proto(build(Network(np.int8))), form=form)
    assert {str(node.output.dtype) for node in model.walk() if node.op == "MaxPool"} == {"uint8"}
    convolution = {"qdq": "Conv", "qoperator": "QLinearConv", "integer": "ConvInteger"}[form]
    assert operators(model).count(convolution) == LAYERS[build]
    assert not any("markup" in owner.marks for owner in (model.header, *model.walk()))


@pytest.mark.parametrize("build", LAYERS)
def test_a_second_run_gives_the_same_bytes(build):
    first = lowered(build(Network(np.int8)))
    assert lowered(first).SerializeToString() == first.SerializeToString()


@pytest.mark.parametrize("form", FORMS)
def test_a_float_model_is_unchanged(form):
    source = parse_proto("""g (float[N,2,4,4] x, uint8[4] mask) => (float[N,2,1,1] y)
        <float[2,2,1,1] w, float[2,1,1] c, float k = {2}, float six = {6}> {
            a = Sub(x, c)  b = Mul(a, k)  r = Relu(b)  v = Conv(r, w)  m = Mul(v, c)  n = Mul(m, k)
            f = Cast<to = 1>(mask)  g = Mul(f, k)  h = Relu(g)  s = Add(n, h)  t = Clip(s, k, six)
            y = GlobalAveragePool(t)
        }""")
    assert lowered(source, form=form) == to_proto(from_proto(source))


def test_pairs_in_a_row_stay_apart_on_a_second_run():
    n = Network()
    first = lowered(n.model(n.quantize(n.quantize("x")), networks.IMAGE))
    assert lowered(first) == first


def test_a_spelled_out_scale_stays_out_of_the_next_quantizer():
    model = parse_model("""g (float[4] x) => (uint8[4] q, float[4] y)
        <float s = {0.1}, float t = {0.03}> {
            q = QuantizeLinear(x, s)  f = Cast<to = 1>(q)  v = Mul(f, s)
            r = QuantizeLinear(v, t)  y = DequantizeLinear(r, t)
        }""")
    run_pass(ReadQuantization, model)
    record = run_pass(PrepareQuantization, model)
    assert "the factor is the scale of a dequantization" in record.declined["mul-fq"]


def test_quantizers_are_named_after_what_they_read():
    n = Network()
    model = from_proto(n.model(n.op("Erf", n.quantize("x")), networks.IMAGE))
    assert run_pass(TidyQuantization, model).changed
    assert [node.output.name for node in model.nodes()] == ["x_quantized", "x_dequantized", "t3"]
    assert not run_pass(TidyQuantization, model).changed


def test_a_build_verifies_the_result_and_switches_no_rule_off():
    source = networks.residual(Network(np.int8))
    _, result = optimize_model(source, passes="low-precision:form=qoperator")
    assert (result.status, result.disabled_rules) == ("verified", [])


def joined(end):
    """Two intervals meet in a Concat, with no quantizer behind it."""
    n = Network()
    wide, narrow = n.quantize("x", 0.01, 0), n.quantize(n.op("Neg", "x"), 0.002, 0)
    both = n.op("Concat<axis = 1>", wide, narrow)
    return n.model(end(n, n.op(networks.POOL, both)), networks.IMAGE)


def scales(model):
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    quantizers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    return [round(float(constants[node.input[1]]), 6) for node in quantizers[:2]]


def test_requantize_aligns_the_inputs_of_a_concat_before_a_conv(tmp_path):
    source = joined(lambda n, x: n.quantize(n.conv(x, 8), 0.02))
    assert scales(lowered(source)) == [0.01, 0.002]
    result = lowered(source, requantize=True)
    assert scales(result) == [0.01, 0.01]
    [clip] = [node for node in from_proto(result).nodes() if node.op == "Clip"]
    assert clip.floats("max") == (51,)
    assert on_integers(result, tmp_path) == [True]
    assert sqnr(source, result) > 30


def test_without_a_conv_each_input_keeps_its_scale():
    assert scales(lowered(joined(lambda n, x: x), requantize=True)) == [0.01, 0.002]


def test_requantize_keeps_an_average_pool_on_integers(tmp_path):
    n = Network()
    pooled = n.op("AveragePool<kernel_shape = [2, 2]>", n.quantize("x", 0.025))
    source = n.model(n.quantize(n.conv(pooled), 0.015), networks.IMAGE)
    assert on_integers(lowered(source), tmp_path) == [False]
    assert on_integers(result := lowered(source, requantize=True), tmp_path) == [True]
    assert sqnr(source, result) > 30


@pytest.mark.parametrize(
    "options", [{"exclude": ("n5",)}, {"restrictions": (Restriction(op="Conv", types=()),)}]
)
def test_a_layer_can_be_kept_in_float(options, tmp_path):
    source = networks.plain(Network())
    result = lowered(source, form="qoperator", **options)
    assert on_integers(result, tmp_path) == [False, "exclude" in options]
    assert sqnr(source, result) > 35


def zero_points(model):
    conversions = [n for n in from_proto(model).walk() if n.op == "QuantizeLinear"]
    return [(str(node.output.dtype), *node.inputs[2].ints()) for node in conversions]


@pytest.mark.parametrize(
    ("options", "output"),
    [
        ({"symmetric": True}, ("int8", 0)),
        ({"restrictions": (Restriction(op="Conv", ports=[0], types=["int8"]),)}, ("uint8", 128)),
    ],
)
def test_int8_activations_on_request(options, output):
    n = Network()
    source = n.model(n.quantize(n.conv(n.quantize("x", 0.03, 128)), 0.03, 128), networks.IMAGE)
    result = lowered(source, **options)
    assert zero_points(result) == [("int8", 0), output]


def test_the_steps_give_the_same_bytes_across_the_tables():
    source = networks.branches(Network(np.int8))
    model = from_proto(source)
    for step in expand(Step.of(LowPrecision, requantize=True), PassConfig()):
        step.run(model, PassContext())
        model = reloaded(model)
    assert to_proto(model) == lowered(source, requantize=True)
