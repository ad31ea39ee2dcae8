import numpy as np
import onnx
import pytest
from trap_judge import run, session

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import PassContext, PassRefused, PassSpecError, Step
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing.text import parse_proto

HALF = "convert-fp32-to-fp16"
FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
X = {"x": np.random.default_rng(0).uniform(0.5, 1, (2, 64)).astype(np.float32)}
LAYER = "g (float[2,64] x) => (float[2,64] y) <float[64,64] w%s> { h = MatMul(x, w) %s }"


def convert(source, name, feed=None, *, measured=True, **options):
    """The result, its graph and the record. With a feed, its outputs must be the source's."""
    source = parse_proto(source) if isinstance(source, str) else source
    model = from_proto(source)
    context = PassContext(samples=(feed,) if feed and measured else ())
    record = Step.of(name, **options).run(model, context)
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    if feed:
        got = run(session(result), feed)
        for output, want in run(session(source), feed).items():
            assert got[output].dtype == want.dtype
            np.testing.assert_allclose(got[output], want, atol=0.01 * np.abs(want).max())
    return result, model, record


def types(model):
    return {node.op: str(node.output.dtype) for node in model.walk()}


def casts(model):
    return sum(node.op == "Cast" for node in model.walk())


def test_with_int32_the_target_of_a_reshape_stays_int64():
    text = """g (int64[6] x) => (int64[2,2] y)
        <int64[2] to = {2, 2}, int64[1] a = {2}, int64[1] b = {9223372036854775807}>
        { s = Slice(x, a, b)  d = Add(s, s)  y = Reshape(d, to) }"""
    feed = {"x": np.arange(6)}
    _, model, _ = convert(text, "convert-precision", feed, precisions={"int64": "int32"})
    [reshape] = [node for node in model.nodes() if node.op == "Reshape"]
    assert [str(value.dtype) for value in reshape.inputs] == ["int32", "int64"]
    assert casts(model) == 2


def test_an_integer_that_does_not_fit_is_refused():
    text = "g (int64[2] x) => (int64[2] y) <int64 c = {3000000000}> { y = Add(x, c) }"
    with pytest.raises(PassRefused, match="3000000000 does not fit int32"):
        convert(text, "convert-precision", precisions={"int64": "int32"})
    with pytest.raises(PassSpecError, match="not int32 to float16"):
        convert(text, "convert-precision", precisions={"int32": "float16"})


def test_doubles_go_from_bodies_and_attributes_and_saturate():
    text = """g (double[2] x) => (double[2] y) <int64 n = {3}, double top = {1e100}> {
        s = Shape(x)
        c = ConstantOfShape<value = double[1] {0.5}>(s)
        y = Loop<body = b (int64 i, bool go, double[2] v) => (bool on, double[2] u) {
            on = Identity(go)  k = Cast<to = 11>(i)  t = Sum(v, c, k)  u = Min(t, top)
        }>(n, "", x) }"""
    result, model, _ = convert(text, "convert-precision", {"x": np.array([1.0, 2.0])})
    assert {types(model)[op] for op in ("Loop", "Sum", "Min", "ConstantOfShape")} == {"float"}
    [top] = [tensor for tensor in result.graph.initializer if tensor.name == "top"]
    assert onnx.numpy_helper.to_array(top) == np.finfo(np.float32).max


@pytest.mark.parametrize(
    "step",
    [
        Step.of(HALF, keep_io_types=False),
        Step.of("convert-precision", precisions={"float32": "float16"}, keep_io_types=False),
    ],
)
def test_a_converted_interface_is_verified_through_its_relation(step):
    source = parse_proto(LAYER % ("", "y = Relu(h)"))
    result, model, _ = convert(source, step.name, **step.options)
    assert not casts(model)
    [relation] = step.relations()
    verdict = verify_protos(source, result, Settings(), [X], relation)
    assert verdict.outcome is Outcome.EQUAL, verdict.reason


@pytest.mark.parametrize("weights_only", [False, True])
def test_the_size_halves(weights_only):
    text = LAYER % ("", "y = Relu(h)")
    result, model, record = convert(text, HALF, X, weights_only=weights_only)
    assert result.ByteSize() < 0.52 * parse_proto(text).ByteSize()
    assert types(model)["Relu"] == ("float" if weights_only else "float16")
    assert casts(model) == (1 if weights_only else 2)
    assert [layer["quantized"] for layer in record.results["layers"]] == [True]


def test_an_overflowing_sum_stays_finite():
    text = """g (float[2,64] x) => (float[1,1] y) <float[64,64] w, float c = {1000}>
        { h = MatMul(x, w)  a = Abs(h)  b = Mul(a, c)  y = ReduceSum(b) }"""
    _, model, _ = convert(text, HALF, X)
    assert (types(model)["Mul"], types(model)["ReduceSum"]) == ("float16", "float")
    with pytest.raises(PassRefused, match='"y" is too large for float16'):
        convert(text, HALF, X, keep_io_types=False)


def test_a_size_of_2049_survives():
    text = """g (float[N,64] x) => (float[?,64] y) <float[64,64] w, float[2] k = {1, 1}> {
        h = MatMul(x, w)  s = Shape(x)  f = Cast<to = 1>(s)  p = Mul(f, k)
        t = Cast<to = 7>(p)  y = Reshape(h, t) }"""
    _, model, _ = convert(text, "mark-precision-sensitive-subgraphs")
    assert [n.output.name for n in model.nodes() if n.marks] == ["f", "p", "t"]
    _, model, _ = convert(text, HALF, {"x": np.ones((2049, 64), np.float32)}, measured=False)
    assert (types(model)["Mul"], types(model)["Reshape"]) == ("float", "float16")


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Exp(h)  s = ReduceSum(e)  y = Div(e, s)",
        "q = Mul(h, h)  m = ReduceMean(q)  r = Sqrt(m)  y = Div(h, r)",
        "e = Sigmoid(h)  y = Log(e)",
        "c = Constant<value_float = 1e-9>()  m = Max(h, c)  y = Log(m)",
    ],
)
def test_fragile_forms_stay_without_samples(nodes):
    _, model, _ = convert(LAYER % ("", nodes), HALF, measured=False)
    assert {op for op, dtype in types(model).items() if dtype == "float16"} <= {"MatMul", "Cast"}
    assert types(model)["MatMul"] == "float16"


def test_a_mask_comes_into_range():
    nodes = "b = Greater(h, zero)  s = Where(b, h, low)  y = Softmax(s)"
    text = LAYER % (", float zero = {0}, float low = {-3e38}", nodes)
    result, model, _ = convert(text, HALF, X)
    assert types(model)["Where"] == "float16"
    assert min(onnx.numpy_helper.to_array(t).min() for t in result.graph.initializer) == -1e4


def test_a_shared_weight_is_stored_once_and_an_excluded_layer_gets_it_exactly():
    result, _, record = convert(LAYER % ("", "y = Gemm(h, w)"), HALF, X, exclude=["Gemm"])
    assert [tensor.data_type for tensor in result.graph.initializer] == [FLOAT]
    assert [layer["reason"] for layer in record.results["layers"]] == ["", "it is excluded"]


def test_bodies_compute_in_float16():
    text = """g (float[2,64] x) => (float[2,64] y) <float[64,64] w, bool c = {1}> { y = If<
        then_branch = a () => (float[2,64] p) { p = MatMul(x, w) },
        else_branch = b () => (float[2,64] q) { q = Neg(x) }>(c) }"""
    _, model, _ = convert(text, HALF, X)
    assert [types(model)[op] for op in ("MatMul", "Neg", "If")] == ["float16", "float", "float"]


@pytest.mark.parametrize(("to", "stored"), [("float16", FLOAT16), ("float32", FLOAT)])
def test_no_weight_cast_is_left(to, stored):
    compressed, _, _ = convert(LAYER % ("", "y = Relu(h)"), HALF, weights_only=True)
    result, _, _ = convert(compressed, "convert-compressed-only-to-legacy", X, to=to)
    [weight] = result.graph.initializer
    assert weight.data_type == stored
    assert [node.op_type for node in result.graph.node if weight.name in node.input] == ["MatMul"]


def test_a_generator_without_a_float16_kernel_stays():
    text = "g (float[2] x) => (float[2] y) { r = RandomUniform<shape = [2]>()  y = Add(x, r) }"
    result, model, _ = convert(text, "convert-precision", precisions={"float32": "float16"})
    assert (types(model)["RandomUniform"], types(model)["Add"]) == ("float", "float16")
    session(result)


def test_softplus_of_a_large_number_stays_finite():
    text = LAYER % (", float[64,64] v", "s = Softplus(h) y = MatMul(s, v)")
    result, _, _ = convert(text, HALF, {"x": X["x"] * 100})
    assert FLOAT16 in {tensor.data_type for tensor in result.graph.initializer}
