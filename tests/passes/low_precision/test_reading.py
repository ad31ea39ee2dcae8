"""read-quantization: each form is read, written again as Q/DQ, and compared in onnxruntime."""

import numpy as np
import pytest
from fake_quantized import apply, assert_computes, graph, node_of, ops, reasons, source, written

from graphmill.passes.low_precision.toolkit.limits import IMPORTED, Limits

SCALES = "float s = {0.037}, uint8 z = {121}, float t = {0.11}, uint8 u = {130}"


def reads(rule, signature, constants, nodes, expected, tolerance=0, opset=21):
    text = f"g {signature} <{SCALES}{constants and ', '}{constants}> {{ {nodes} }}"
    model = graph(text, opset)
    assert rule in apply("read-quantization", model).fired
    assert ops(model) == expected
    assert not apply("read-quantization", model).changed
    assert list(model.header.opsets) == [""]
    assert_computes(model, source(text, opset), tolerance)


def declines(reason, signature, constants, nodes):
    model = graph(f"g {signature} <{SCALES}{constants and ', '}{constants}> {{ {nodes} }}")
    assert reason in reasons(apply("read-quantization", model))
    return ops(model)


FLOATS = "(float[N,4,6] x) => (float[N,4,6] y)"


@pytest.mark.parametrize(
    ("constants", "quantize", "dequantize"),
    [
        ("", "(x, s, z)", "(q, s, z)"),
        ("", "(x, s, z)", "(q, t, u)"),
        ("", "(x, s)", "(q, s)"),
        ("", "<output_dtype=3>(x, s)", "(q, s)"),
        ("int8 i = {-3}", "(x, s, i)", "(q, s, i)"),
        ("int16 i = {-3}, float f = {0.0001}", "(x, f, i)", "(q, f, i)"),
        ("float[4] v = {0.1, 0.2, 0.03, 0.04}, uint8[4] w", "(x, v, w)", "(q, v, w)"),
        ("float[4] v = {0.1, 0.2, 0.03, 0.04}", "<axis=-2>(x, v)", "(q, s, z)"),
    ],
)
def test_a_pair_comes_back_bit_for_bit(constants, quantize, dequantize):
    reads("qdq-to-fq", FLOATS, constants, f"q = Q{quantize} y = DQ{dequantize}", "FQ")


def test_blocks_come_back():
    nodes = "q = Q<axis=1, block_size=4>(x, v, w) y = DQ<axis=1, block_size=4>(q, v, w)"
    constants = "float[2,2] v = {0.1, 0.2, 0.03, 0.04}, uint8[2,2] w"
    reads("qdq-to-fq", "(float[2,6] x) => (float[2,6] y)", constants, nodes, "FQ")


def test_every_scale_comes_back_bit_for_bit():
    scales = np.random.default_rng(0).uniform(1e-4, 3, 200).astype(np.float32)
    listed = ", ".join(f"{scale:.9f}" for scale in scales)
    text = f"""g (float[1,200] x) => (float[1,200] y) <float[200] s = {{{listed}}}, uint8[200] z>
        {{ q = Q(x, s, z) y = DQ(q, s, z) }}"""
    model = graph(text)
    before = node_of(model, "y").operands[1].array()
    apply("read-quantization", model)
    assert node_of(model, "y").marks[IMPORTED]
    assert Limits.of(node_of(model, "y")).axis == 1
    written(model)
    assert np.array_equal(node_of(model, "y").operands[1].array(), before)


def test_equal_dequantizations_share_one_and_integers_keep_a_quantizer():
    nodes = "q = Q(x, s, z) a = DQ(q, s, z) b = DQ(q, s, z) y = Add(a, b)"
    reads("qdq-to-fq", FLOATS, "", nodes, "FQ Add")
    reads("read-quantizer", FLOATS[:-1] + ", uint8[N,4,6] q)", "", nodes, "FQ DQ DQ Add")
    nodes = """q = Q(x, s, z) n = Shape(q) r = Reshape(q, n)
        k = Shape(r) a = DQ(r, s, z) y = Expand(a, k)"""
    reads("qdq-to-fq", FLOATS, "", nodes, "FQ Shape Reshape Shape Expand")


def test_a_spelled_out_dequantization_joins_its_quantizer():
    nodes = "q = Q(x, s, z) f = Cast<to=1>(q) c = Sub(f, o) y = Mul(c, k)"
    reads("compose-quantizer", FLOATS, "float o = {7}, float k = {0.3}", nodes, "FQ")
    declines("the limits would leave the grid", FLOATS, "float o = {7.5}, float k = {0.3}", nodes)
    declines("the constant varies along another axis", FLOATS, "float o = {7}, float[6] k", nodes)


def test_equal_scales_become_one():
    signature = "(uint8[2,3] x) => (float[2,3] y)"
    reads("collapse-equal-scales", signature, "float[3] v = {2, 2, 2}", "y = DQ(x, v)", "DQ")
    varying = graph(f"g {signature} <float[3] v = {{2, 2, 3}}> {{ y = DQ(x, v) }}")
    assert not apply("read-quantization", varying).changed


def test_a_body_keeps_its_constants():
    branch = "b () => (float[N,4,6] r) { q = Q(x, s, z) r = DQ(q, s, z) }"
    other = "e () => (float[N,4,6] n) { n = Neg(x) }"
    text = f"""g {FLOATS} <{SCALES}, bool c = {{1}}>
        {{ y = If<then_branch={branch}, else_branch={other}>(c) }}"""
    model = graph(text)
    apply("read-quantization", model)
    assert ops(model) == "If Neg FQ"
    assert_computes(model, source(text))
    dequantize = node_of(model, "r")
    assert all(value.graph is dequantize.graph for value in dequantize.operands)


def test_what_is_no_fake_quantize_stays():
    dynamic = "(float[4] x, float r) => (float[4] y)"
    bad = "not a constant, positive scale of an integer type"
    assert declines(bad, dynamic, "", "q = Q(x, r, z) y = DQ(q, r, z)") == "Q DQ"
    assert declines(bad, FLOATS, "float n = {-1}", "q = Q(x, n, z) y = DQ(q, n, z)") == "Q DQ"
    declines("parameters are not constant", dynamic, "", "q = Q(x, s, z) y = DQ(q, r, z)")
    half = "(float[4] x) => (float16[4] y)"
    declines("the float types differ", half, "float16 h = {15360}", "q = Q(x, s) y = DQ(q, h)")
    vectors = "float[4] v = {1, 2, 3, 4}, float[6] w = {1, 2, 3, 4, 5, 6}"
    nodes = "q = Q(x, v) y = DQ<axis=2>(q, w)"
    declines("the scales do not fit together", FLOATS, vectors, nodes)


SMALL = "{" + ", ".join(str(i * 37 % 120 - 60) for i in range(12)) + "}"
WEIGHTS = "float[3] sw = {0.002, 0.003, 0.004}, int8 zw = {0}, int32[3] b = {900, -700, 50}"
CONV = f"int8[3,4,1] w = {SMALL}, {WEIGHTS}"
MATRIX = f"int8[4,3] w = {SMALL}, {WEIGHTS}, int8[3] zs = {{0, 0, 0}}"
IMAGE = "(uint8[N,4,6] x) => (uint8[N,?,?] y)"
ROWS = "(uint8[5,4] x) => (uint8[5,3] y)"
TWO = "(uint8[3,4] x, uint8[3,4] v, bool[3,4] c) => (uint8[?,4] y)"


@pytest.mark.parametrize(
    ("rule", "signature", "constants", "node", "inner"),
    [
        ("read-qlinear-conv", IMAGE, CONV, "QLinearConv(x,s,z,w,sw,zw,s,u,b)", "DQ DQ DQ Conv"),
        ("read-qlinear-matmul", ROWS, MATRIX, "QLinearMatMul(x,s,z,w,sw,zs,s,u)", "DQ DQ MatMul"),
        ("read-qgemm", ROWS, MATRIX, "ms.QGemm<alpha=3.0>(x,s,z,w,sw,zs,b,s,u)", "DQ DQ DQ Gemm"),
        ("read-qlinear-binary", TWO, "", "ms.QLinearAdd(x,s,z,v,t,u,t,z)", "DQ DQ Add"),
        ("read-qlinear-binary", TWO, "", "ms.QLinearMul(x,s,z,v,s,u,t,z)", "DQ DQ Mul"),
        ("read-qlinear-where", TWO, "", "ms.QLinearWhere(c,x,s,z,v,t,u,t,z)", "DQ DQ Where"),
        (
            "read-qlinear-concat",
            TWO,
            "",
            "ms.QLinearConcat<axis=0>(t,z,x,s,z,v,t,u)",
            "DQ DQ Concat",
        ),
    ],
)
def test_qlinear_operators_become_units(rule, signature, constants, node, inner):
    reads(rule, signature, constants, f"y = {node}", f"{inner} FQ", tolerance=1)


@pytest.mark.parametrize(
    ("node", "inner", "opset"),
    [
        ("Sigmoid", "Sigmoid", 21),
        ("LeakyRelu<alpha=0.2>", "LeakyRelu", 21),
        ("GlobalAveragePool", "GlobalAveragePool", 21),
        ("GlobalAveragePool<channels_last=1>", "Transpose GlobalAveragePool Transpose", 21),
        ("AveragePool<kernel_shape=[2], channels_last=1>", "Transpose AveragePool Transpose", 21),
        ("AveragePool<kernel_shape=[3], pads=[1,1]>", "AveragePool", 21),
        ("Softmax<axis=1, opset=13>", "Softmax", 21),
        ("Softmax<axis=1, opset=11>", "Flatten Softmax Shape Reshape", 21),
        ("Softmax<axis=1, opset=13>", "Transpose Softmax Transpose", 12),
    ],
)
def test_unary_operators_become_units(node, inner, opset):
    nodes = f"y = ms.QLinear{node}(x, s, z, f, o)"
    constants = "float f = {0.00390625}, uint8 o = {0}"
    reads("read-qlinear-unary", IMAGE, constants, nodes, f"DQ {inner} FQ", 1, opset)


def test_reduce_mean_is_read_although_the_runtime_has_no_kernel():
    model = graph(f"""g {IMAGE} <{SCALES}>
        {{ y = ms.QLinearReduceMean<axes=[1], keepdims=1>(x, s, z, t, u) }}""")
    apply("read-quantization", model)
    text = f"""g {IMAGE} <{SCALES}, int64[1] a = {{1}}>
        {{ f = DQ(x, s, z) m = ReduceMean(f, a) y = Q(m, t, u) }}"""
    assert_computes(model, source(text))


def test_a_chain_of_operators_without_known_types():
    nodes = """q = Q(x, s, z) a = ms.QLinearSigmoid(q, s, z, s, z) r = Transpose<perm=[0,1,2]>(a)
        b = ms.QLinearAdd(r, s, z, q, s, z, s, u) y = DQ(b, s, u)"""
    reads("qdq-to-fq", FLOATS, "", nodes, "FQ Sigmoid FQ Transpose Add FQ", 0.038)


def test_qgemm_without_an_output_scale_gives_floats():
    nodes = "y = ms.QGemm(x, s, z, w, sw, zs, b)"
    reads("read-qgemm", "(uint8[5,4] x) => (float[5,3] y)", MATRIX, nodes, "DQ DQ DQ Gemm", 1e-5)


def test_qlinear_operators_that_stay():
    product = "y = QLinearMatMul(x, s, z, w, sw, zs, s, u)"
    declines(
        "rank is unknown",
        "(uint8[] x) => (uint8[] y)",
        "",
        "y = ms.QLinearSoftmax<opset=11>(x,s,z,s,z)",
    )
    eights = "(float8e4m3fn[5,4] x) => (uint8[5,3] y)"
    declines(
        "not an integer type",
        eights,
        MATRIX + ", float8e4m3fn e = {0}",
        product.replace("s, z,", "s, e,"),
    )
    nodes = "y = ms.QGemm(x, s, z, w, sw, zs, one, s, u)"
    declines("the bias is not per channel", ROWS, MATRIX + ", int32[1] one", nodes)


@pytest.mark.parametrize("has_bias", [True, False])
def test_integer_products(has_bias):
    def behind(product):
        added = f"p = {product} i = Add(p, b)" if has_bias else f"i = {product}"
        return f"q = Q(x, s, z) {added} f = Cast<to=1>(i) y = Mul(f, k)"

    constants = f"int8[3,4,1] w = {SMALL}, int32[3,1] b, float[3,1] k = {{0.001, 0.002, 0.003}}"
    signature = "(float[N,4,6] x) => (float[N,3,6] y)"
    expected = "FQ DQ DQ Conv" if has_bias else "FQ DQ Conv"
    reads(
        "read-integer-product", signature, constants, behind("ConvInteger(q, w, z)"), expected, 1e-4
    )
    constants = f"int8[6,2] w = {SMALL}, int8[2] zw = {{1, -2}}, int32[2] b, float k = {{0.001}}"
    signature = "(float[N,4,6] x) => (float[N,4,2] y)"
    expected = "FQ DQ DQ MatMul Add" if has_bias else "FQ DQ MatMul"
    nodes = behind("MatMulInteger(q, w, z, zw)")
    reads("read-integer-product", signature, constants, nodes, expected, 1e-4)


def test_integer_products_that_stay():
    signature, constants = "(float[3,4] x) => (float[3,3] y)", MATRIX + ", float[3,1] k"
    dynamic = """q, a, zq = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, zq)
        f = Cast<to=1>(i) both = Mul(a, sw) y = Mul(f, both)"""
    assert "MatMulInteger" in declines("zx is not a constant", signature, constants, dynamic)
    static = "q = Q(x, s, z) i = MatMulInteger(q, w, z) "
    declines("no constant scale follows", signature, constants, static + "y = Cast<to=1>(i)")
    nodes = static + "f = Cast<to=1>(i) y = Mul(f, k)"
    declines("parameters are not per output channel", signature, constants, nodes)


ANY = "(float[N,4,6] x) => (float[?,?,?] y)"


@pytest.mark.parametrize(
    ("constants", "nodes", "expected"),
    [
        ("", "a = Transpose(q) r = MaxPool<kernel_shape=[2]>(a)", "Transpose MaxPool"),
        ("uint8 lo = {100}, uint8 hi = {140}", "r = Clip(q, lo, hi)", "Clip"),
        ("int64[6] pads = {0,1,0,0,0,2}", "r = Pad(q, pads)", "Pad"),
        ("int64[6] pads = {0,1,0,0,0,2}", "r = Pad(q, pads, z)", "Pad"),
        ("", "a, b = Split<axis=1, num_outputs=2>(q) r = Concat<axis=2>(b, a)", "Split Concat"),
        ("float[3] k = {1, 1, 2}", 'r = Resize(q, "", k)', "Resize"),
    ],
)
def test_a_dequantization_moves_up_to_its_quantizer(constants, nodes, expected):
    nodes = f"q = Q(x, s, z) {nodes} y = DQ(r, s, z)"
    reads("lift-dequantization", ANY, constants, nodes, f"FQ {expected}")


def test_relu_on_integers_clips_at_their_zero():
    nodes = "q = Q(x, s, i) r = Relu(q) y = DQ(r, s, i)"
    reads("lift-dequantization", ANY, "int8 i = {9}", nodes, "FQ Clip")


def test_a_dequantization_that_stays_below():
    nodes = 'q = Q(x, s, z) r = Resize<mode="linear">(q, "", k) y = DQ(r, s, z)'
    reason = "the operator does not commute with this dequantization"
    declines(reason, ANY, "float[3] k = {1, 1, 2}", nodes)
    nodes = "r = Transpose(x) y = DQ(r, s, z)"
    declines("no quantizer precedes", "(uint8[2,3] x) => (float[3,2] y)", "", nodes)
    nodes = "q = Q(x, s, z) r = Transpose(q) y = DQ(r, s, z)"
    declines("the integers have another use", ANY[:-1] + ", uint8[?,?,?] r)", "", nodes)


def test_the_largest_integer_of_what_may_be_nothing_stays():
    nodes = "q = Q(x, s, z) r = ReduceMax(q) y = DQ(r, s, z)"
    declines("there may be nothing to reduce", "(float[2,N] x) => (float[1,1] y)", "", nodes)
