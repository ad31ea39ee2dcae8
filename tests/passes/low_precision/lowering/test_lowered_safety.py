import numpy as np
import pytest
from lowered import Lowered, kernels_of, lower, pair, quantized, run

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import PassRefused
from graphmill.runtime.errors import RunError

IMAGES = "(float[1,4,5,5] x) => (float[1,4,5,5] y)"
WEIGHTS = "wd = DequantizeLinear(w, sw, i0)"
CHANNELS = "float[4] s4 = {0.001, 0.02, 0.003, 0.04}, uint8[4] u4 = {90, 100, 110, 120}"


def distance(source):
    """How far onnxruntime's optimizations move the result."""
    return np.abs(run(source, optimize=True)["y"] - run(source, optimize=False)["y"]).max()


def test_int8_with_two_consumers_becomes_uint8():
    source = quantized(
        IMAGES,
        "int8[4,4,1,1] w",
        f"""{pair("x", "d", "i")} {WEIGHTS} c = Conv(d, wd) {pair("c", "e", "i")}
            t = Add(d, e) {pair("t", "y", "i")}""",
    )
    assert not kernels_of(source)[0].is_integer
    result = Lowered(source)
    assert result.kernels == ["QLinearConv"]
    assert result.types_read_by("QuantizeLinear", 2) == {"uint8"}


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Relu(q)",
        "r = Clip(q, i)",
        "r = Pad(q, pads)",
        "r = Pad(q, pads, i)",
        "r = Concat<axis = 1>(q, k, q)",
        "a, r = Split<axis = 1, num_outputs = 2>(q)",
        "r, indices = MaxPool<kernel_shape = [2], pads = [1, 1]>(q)",
        "c = Greater(x, s) r = Where(c, q, k)",
        "size = Shape(q) r = Reshape(q, size)",
    ],
)
def test_operators_on_integers_are_shifted_exactly(nodes):
    source = quantized(
        "(float[1,2,4] x) => (float[1,?,?] y)",
        "int8[1,2,4] k, int64[6] pads = {0, 0, 1, 0, 0, 2}",
        f"q = QuantizeLinear(x, s, i) {nodes} y = DequantizeLinear(r, s, i)",
    )
    result = Lowered(source, error=0)
    assert result.types_read_by("DequantizeLinear") == {"uint8"}
    assert result.ops["QuantizeLinear"] == 1


@pytest.mark.parametrize("view", ["t = Sub(f, sw) z = Mul(t, s)", "z = Mul(f, s)"])
def test_a_view_that_is_spelled_out_is_shifted(view):
    source = quantized(
        "(float[8] x) => (float[8] y, float[8] z)",
        "",
        f"""q = QuantizeLinear<output_dtype = 3>(x, s) y = DequantizeLinear(q, s)
            f = Cast<to = 1>(q) {view}""",
        opset=21,
    )
    result = Lowered(source, error=1e-6)
    assert (result.types_read_by("Cast"), result.ops["Sub"]) == ({"uint8"}, 1)


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_an_int8_interface_gets_bridges(form):
    source = quantized(
        "(int8[1,4,5,5] x) => (int8[1,4,5,5] y, int8[1,4,5,5] z)",
        "int8[4,4,1,1] w",
        f"""d = DequantizeLinear(x, s, i) {WEIGHTS} c = Conv(d, wd)
            y = QuantizeLinear(c, s, i) z = Abs(y)""",
    )
    assert not kernels_of(source)[0].is_integer
    assert Lowered(source, error=1, form=form).kernels == ["QLinearConv"]


def test_no_bridge_is_built_without_a_product():
    source = quantized("(int8[4] x) => (float[4] y)", "", "y = DequantizeLinear(x, s, i)")
    assert not Lowered(source).record.changed


@pytest.mark.parametrize(("second", "stored"), [(1, "int8"), (2, "uint8")])
@pytest.mark.parametrize("form", ["qdq", "qoperator", "integer"])
def test_weights_beyond_the_pair_bound_become_uint8(form, second, stored):
    source = quantized(
        "(float[3,2] x) => (float[3,2] y)",
        f"int8[2,2] w = {{127, 5, {second}, 5}}",
        f"{pair('x', 'd')} {WEIGHTS} p = MatMul(d, wd) {pair('p', 'y')}",
    )
    [weights] = [v for v in Lowered(source, form=form).model.initializers if v.name == "w"]
    assert str(weights.dtype) == stored


@pytest.mark.parametrize(
    "nodes",
    [
        """q, sx, zx = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zx) f = Cast<to = 1>(p)
           both = Mul(sx, sw) y = Mul(f, both)""",
        f"""q, sx, zx = DynamicQuantizeLinear(x) d = DequantizeLinear(q, sx, zx) {WEIGHTS}
            y = MatMul(d, wd)""",
        """q = QuantizeLinear(x, s, u) p = QLinearMatMul(q, s, u, w, sw, i0, s, u)
           y = DequantizeLinear(p, s, u)""",
        f"{pair('x', 'd')} {pair('floats', 'wd', 'i0', 'sw')} y = MatMul(d, wd)",
        f"{pair('x', 'd')} {WEIGHTS} t = Transpose(wd) y = MatMul(d, t)",
        f"{pair('x', 'd')} t = Transpose(w) wd = DequantizeLinear(t, sw, i0) y = MatMul(d, wd)",
    ],
)
def test_weights_are_made_safe_however_they_reach_a_kernel(nodes):
    constants = "int8[2,2] w = {127, 127, 127, 127}, float[2,2] floats = {1, 1, 1, 1}"
    source = quantized("(float[8,2] x) => (float[8,2] y)", constants, nodes)
    model = from_proto(source)
    lower(model)
    assert {str(v.dtype) for v in model.initializers if v.rank == 2 and v.uses} == {"uint8"}
    assert distance(to_proto(model)) < 1e-5


def test_weights_of_a_float_product_stay_int8():
    source = quantized(
        "(float[3,2] x) => (float[3,2] y)",
        "int8[2,2] w = {127, 127, 127, 127}",
        f"{WEIGHTS} y = MatMul(x, wd)",
    )
    assert not lower(from_proto(source)).changed


@pytest.mark.parametrize(
    "layer",
    [
        "c = Conv(d, w)",
        "c = ConvTranspose(d, w)",
        "p = MaxPool<kernel_shape = [1, 1]>(d) c = Conv(p, w)",
    ],
)
def test_float_weights_between_quantizers_stay_float(layer):
    source = quantized(IMAGES, "float[4,4,1,1] w", f"{pair('x', 'd')} {layer} {pair('c', 'y')}")
    assert distance(source) > 0.01
    missing = "the input is" if "MaxPool" in layer else "the weights are"
    assert Lowered(source, error=0).reasons == [f"{missing} not quantized"]


def test_an_input_with_scales_per_channel_is_not_fused():
    source = quantized(
        IMAGES,
        f"int8[4,4,1,1] w, {CHANNELS}",
        f"{pair('x', 'd', 'u4', 's4')} {WEIGHTS} c = Conv(d, wd) {pair('c', 'y')}",
    )
    with pytest.raises(RunError):
        run(source, optimize=True)
    assert Lowered(source).reasons == ["the input is not quantized per tensor"]


def test_an_output_with_scales_per_channel_is_not_fused():
    source = quantized(
        IMAGES,
        f"int8[4,4,1,1] w, {CHANNELS}",
        f"{pair('x', 'd')} {WEIGHTS} c = Conv(d, wd) {pair('c', 'y', 'u4', 's4')}",
    )
    assert Lowered(source).reasons == [
        "the output is not quantized per tensor, in the input's type"
    ]
    assert Lowered(source, form="integer").kernels == ["ConvInteger"]


def test_weights_with_scales_per_input_channel_are_not_fused():
    source = quantized(
        IMAGES,
        f"uint8[4,4,1,1] w, {CHANNELS}",
        f"""{pair("x", "d")} wd = DequantizeLinear<axis = 1>(w, s4, u4)
            c = Conv(d, wd) {pair("c", "y")}""",
    )
    assert distance(source) > 1
    assert Lowered(source).reasons == ["the weights' scales are not per output channel"]


@pytest.mark.parametrize("product", ["MatMul", "Gemm"])
def test_a_product_that_must_stay_float_rounds_nothing(product):
    source = quantized(
        "(float[3,4] x) => (float[3,4] y)",
        f"int8[4,4] w, int8[4] i4 = {{0, 0, 0, 0}}, {CHANNELS}",
        f"{pair('x', 'd', 'u4', 's4')} wd = DequantizeLinear(w, s4, i4) y = {product}(d, wd)",
    )
    assert "MatMulNBits" not in Lowered(source, error=1e-5).kernels


def test_a_layer_that_keeps_its_precision_is_not_fused():
    nodes = f"{pair('x', 'd')} {WEIGHTS} c = Conv(d, wd) {pair('c', 'y')}"
    model = from_proto(quantized(IMAGES, "int8[4,4,1,1] w", nodes))
    next(node for node in model.walk() if node.op == "Conv").marks["keep_precision"] = True
    assert lower(model).results["lower-quantization"][0]["reason"] == "it is excluded"
    assert not kernels_of(to_proto(model))[0].is_integer


def test_two_pairs_in_a_row_are_not_merged():
    nodes = f"{pair('x', 'd')} {pair('d', 'y', 'u', 'fine')}"
    source = quantized("(float[64] x) => (float[64] y)", "float fine = {0.013}", nodes)
    assert distance(source) > 0.01
    assert Lowered(source, error=0).ops["Cast"] == 1


def symmetric_conv(zero_point, weights="uint8[4,4,1,1] w"):
    return quantized(
        IMAGES,
        f"{weights}, uint8 middle = {{128}}",
        f"""{pair("x", "d", zero_point)} wd = DequantizeLinear(w, sw, middle)
            c = Conv(d, wd) {pair("c", "y", "middle")}""",
    )


def test_symmetric_gives_int8_without_zero_points():
    weights = f"uint8[4,4,1,1] w = {{{', '.join(map(str, range(120, 136)))}}}"
    result = Lowered(symmetric_conv("middle", weights), symmetric=True)
    assert result.types_read_by("DequantizeLinear") == {"int8"}
    assert not any(n.inputs[2].array() for n in result.model.walk() if n.op.endswith("Linear"))
    assert not result.record.notes


def test_symmetric_weights_that_saturate_get_a_warning():
    record = lower(from_proto(symmetric_conv("middle")), symmetric=True)
    assert record.notes == ["some int8 weights can saturate on x86 without VNNI"]


def test_symmetric_refuses_other_intervals():
    with pytest.raises(PassRefused, match="not symmetric"):
        lower(from_proto(symmetric_conv("u")), symmetric=True)


@pytest.mark.parametrize(
    "node",
    [
        *("AveragePool<kernel_shape = [1, 1]>(d)", "GlobalAveragePool(d)", "Where(yes, d, d)"),
        *("LeakyRelu(d)", "Sigmoid(d)", "Softmax(d)"),
    ],
)
@pytest.mark.parametrize(("before", "after"), [(("u4", "s4"), ()), ((), ("u4", "s4"))])
def test_parameters_per_axis_reach_no_kernel_that_takes_scalars(node, before, after):
    source = quantized(
        "(float[1,4,5,5] x) => (float[1,4,?,?] y)",
        f"{CHANNELS}, bool yes = {{1}}",
        f"{pair('x', 'd', *before)} t = {node} {pair('t', 'y', *after)}",
    )
    assert Lowered(source, error=0).ops["DequantizeLinear"] == 1


def test_shared_weights_stay_signed_for_a_kernel_with_signed_activations():
    source = quantized(
        "(uint8[3,2] a, int8[3,2] b) => (uint8[3,1] y, int8[3,1] z)",
        "int8[2,1] w = {127, 127}",
        """y = QLinearMatMul(a, s, u, w, sw, i0, s, u)
           z = QLinearMatMul(b, s, i, w, sw, i0, s, i)""",
    )
    lower(model := from_proto(source))
    assert [str(node.inputs[3].dtype) for node in model.nodes()] == ["uint8", "int8"]
    assert run(to_proto(model), optimize=True).keys() == {"y", "z"}
