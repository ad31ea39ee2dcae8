import numpy as np
import pytest
from lowered import Lowered, kernels_of, lower, pair, quantized

from graphmill.formats.onnx import from_proto

FORMS = ["qdq", "qoperator", "integer"]
IMAGES = "(float[1,4,5,5] x) => (float[1,4,5,5] y)"
PER_CHANNEL = "float[4] s4 = {0.001, 0.002, 0.003, 0.004}, int8[4] z4 = {0, 0, 0, 0}"


def conv(weights="DequantizeLinear<axis = 0>(w, s4, z4)", tail=None, constants="", bias="b"):
    return quantized(
        IMAGES,
        f"int8[4,4,3,3] w, float[4] b, {PER_CHANNEL}{constants}",
        f"""{pair("x", "d")} wd = {weights}
            [layer] c = Conv<pads = [1, 1, 1, 1]>(d, wd, {bias}) {tail or pair("c", "y")}""",
    )


@pytest.mark.parametrize(
    ("form", "written", "kernel"),
    [
        ("qdq", "Conv", "QLinearConv"),
        ("qoperator", "QLinearConv", "QLinearConv"),
        ("integer", "ConvInteger", "ConvInteger"),
    ],
)
def test_a_convolution(form, written, kernel):
    result = Lowered(conv(), form=form)
    assert result.layers == [{"name": "layer", "op": "Conv", "integer": True, "form": form}]
    assert [node.op for node in result.model.walk() if node.name == "layer"] == [written]
    assert result.kernels == [kernel]
    assert any("slower" in note for note in result.record.notes) == (form == "integer")


@pytest.mark.parametrize("form", FORMS)
def test_zero_points_for_each_channel(form):
    weights = "DequantizeLinear<axis = -4>(w, s4, uneven)"
    result = Lowered(conv(weights, constants=", int8[4] uneven = {1, -2, 0, 9}"), form=form)
    assert result.layers[0]["form"] == ("qdq" if form == "integer" else form)


def test_a_foreign_bias_is_rescaled():
    source = quantized(
        IMAGES,
        "int8[4,4,1,1] w, int32[4] b = {5, -7, 100, 0}, float sb = {0.01}",
        f"""{pair("x", "d")} wd = DequantizeLinear(w, sw) bd = DequantizeLinear(b, sb)
            c = Conv(d, wd, bd) {pair("c", "y")}""",
    )
    assert not kernels_of(source)[0].is_integer
    [node] = [node for node in Lowered(source).model.walk() if node.op == "Conv"]
    bias, scale = node.inputs[2].producer.inputs
    assert bias.array().tolist() == [333, -467, 6667, 0]
    assert scale.array() == np.float32(0.05) * np.float32(0.003)


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize("activation", ["Relu(c)", "Clip(c, zero, high)"])
def test_an_activation_that_saturation_implies_goes(form, activation):
    tail = f"r = {activation} {pair('r', 'y', 'u0')}"
    result = Lowered(conv(tail=tail, constants=", float zero = {0}, float high = {13}"), form=form)
    assert result.kernels == ["QLinearConv"]
    assert not result.ops["Relu"] + result.ops["Clip"]


@pytest.mark.parametrize("tail", ["y = Tanh(c)", f"r = Relu(c) {pair('r', 'y')}"])
def test_a_convolution_without_a_quantizer(tail):
    assert Lowered(conv(tail=tail)).reasons == ["no quantizer follows it alone and directly"]
    result = Lowered(conv(tail=tail), form="qoperator")
    assert result.kernels == ["ConvInteger"]
    assert "have the integer form" in result.record.notes[0]


@pytest.mark.parametrize("form", FORMS)
def test_a_grouped_convolution(form):
    source = quantized(
        IMAGES,
        "int8[4,2,1,1] w",
        f"""{pair("x", "d")} wd = DequantizeLinear(w, sw, i0)
            c = Conv<group = 2>(d, wd) {pair("c", "y")}""",
    )
    assert Lowered(source, form=form).layers[0]["form"] == form


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", ["3,6", "2,3,6", "N,M,6"])
@pytest.mark.parametrize("tail", ["y = Add(b, p)", f"t = Add(p, b) {pair('t', 'y')}"])
def test_a_matmul_with_a_bias(form, shape, tail):
    source = quantized(
        f"(float[{shape}] x) => (float[{shape[:-1]}4] y)",
        f"int8[6,4] w, float[4] b, {PER_CHANNEL}",
        f"{pair('x', 'd')} wd = DequantizeLinear<axis = -1>(w, s4, z4) p = MatMul(d, wd) {tail}",
    )
    result = Lowered(source, error=0.05 if "Quantize" in tail else 1e-4, form=form)
    assert result.layers[0]["form"] == ("qdq" if form == "qdq" else "integer")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bias", ["", ", b"])
def test_a_gemm_with_factors_and_transposes(form, bias):
    source = quantized(
        "(float[6,3] x) => (float[3,4] y)",
        f"int8[4,6] w, float[1,4] b, {PER_CHANNEL}",
        f"""{pair("x", "d")} wd = DequantizeLinear<axis = 0>(w, s4, z4)
            p = Gemm<transA = 1, transB = 1, alpha = 2.0, beta = 0.5>(d, wd{bias})
            {pair("p", "y")}""",
    )
    kernel = {"qdq": "QGemm", "qoperator": "MatMulInteger" if bias else "QLinearMatMul"}
    assert Lowered(source, form=form).kernels == [kernel.get(form, "MatMulInteger")]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("left", [pair("x", "a", "i"), "a = DequantizeLinear(w, sw, i0)"])
def test_a_product_with_an_activation_on_the_right(form, left):
    source = quantized(
        "(float[2,3,3] x) => (float[2,3,3] y)",
        "int8[3,3] w",
        f"{left} t = Neg(x) {pair('t', 'b', 'i')} p = MatMul(a, b) {pair('p', 'y', 'i')}",
    )
    assert Lowered(source, form=form).layers[0]["form"] == form


@pytest.mark.parametrize("form", FORMS)
def test_a_sum_that_could_overflow_stays_float(form):
    source = conv(constants=", float[4] huge = {2e5, 0, 0, 0}", bias="huge")
    assert Lowered(source, form=form).reasons == ["the sum could overflow int32"]


@pytest.mark.parametrize(("weight", "integer"), [(60, True), (255, False)])
def test_long_sums_are_judged_by_their_weights(weight, integer):
    source = quantized(
        "(float[1,34000] x) => (float[1,1] y)",
        f"uint8[34000,1] w = {{{', '.join([str(weight)] * 34000)}}}",
        f"{pair('x', 'd')} wd = DequantizeLinear(w, sw, u0) y = MatMul(d, wd)",
    )
    assert lower(from_proto(source)).results["lower-quantization"][0]["integer"] == integer


def test_a_body_gets_its_own_dequantizations():
    source = quantized(
        "(bool c, float[3,6] x) => (float[3,4] y)",
        "int8[6,4] w, float[4] b",
        f"""{pair("x", "d", "i")} wd = DequantizeLinear(w, sw, i0)
            y = If(c) <
                then_branch = a () => (float[3,4] p) {{ p = Gemm(d, wd, b) }},
                else_branch = e () => (float[3,4] r) {{ r = MatMul(d, wd) }}
            >""",
    )
    assert Lowered(source, error=1e-4).reasons == [None, None]


@pytest.mark.parametrize("nodes", ["MatMul(d, wd) y = Add(x, p)", "Gemm(d, wd) y = Sum(p, x)"])
def test_a_residual_is_not_taken_for_a_bias(nodes):
    source = quantized(
        "(float[N,4] x) => (float[N,4] y)",
        "uint8[4,4] w",
        f"{pair('x', 'd')} wd = DequantizeLinear(w, sw, u) p = {nodes}",
    )
    assert not kernels_of(source)[0].is_integer
    assert Lowered(source, error=1e-5).kernels == ["QGemm"]


def test_equal_quantizers_count_as_one():
    tail = f"{pair('c', 'e')} {pair('c', 'f', 'i')} y = Max(e, f)"
    assert Lowered(conv(tail=tail), form="qoperator").kernels == ["QLinearConv"]


def test_reasons():
    source = quantized(
        "(float[1,4,5,5] x) => (float[1,4,5,5] a, float[1,4,5,5] b, float[1,4,5,5] c)",
        "int8[4,4,1,1] w, int16[4,4,1,1] wide",
        f"""{pair("x", "d")} wd = DequantizeLinear(w, sw) wided = DequantizeLinear(wide, sw)
            a = Conv(x, wd) b = ConvTranspose(d, wd) c = Conv(d, wided)""",
        opset=21,
    )
    assert Lowered(source, error=1e-4).reasons == [
        "the input is not quantized",
        "ONNX has no ConvTranspose on integers",
        "the integers do not have 8 bits",
    ]


def test_a_float_graph_is_unchanged():
    source = quantized(IMAGES, "float[4,4,1,1] w", "y = Conv(x, w)")
    assert not Lowered(source, error=1e-5).record.changed
