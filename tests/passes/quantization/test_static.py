from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import DType
from graphmill.ir.store import Store
from graphmill.passes import PassContext, PassRefused, Step
from graphmill.passes.low_precision.saturation import can_saturate
from graphmill.passes.quantization.static import plan
from graphmill.testing.text import parse_proto

IMAGE = (1, 4, 8, 8)
UNEVEN = np.array([1, 30, 1, 0.3, 2, 1, 10, 1], np.float32)


def uneven(text, *, opset=18):
    """The channels of `a`'s output differ much in size, and `b` evens them out again."""
    proto = parse_proto(text, opset=opset)
    for tensor in proto.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if tensor.name == "a":
            array = array * UNEVEN.reshape(-1, 1, 1, 1)
        elif tensor.name == "b":
            rows = np.repeat(UNEVEN.reshape(-1, array.shape[1]), array.shape[1], axis=0)
            array = array / rows[..., None, None]
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return proto


def between(nodes, constants="", *, group=1, opset=18):
    """Two convolutions, with nodes that make `v` of `u`."""
    return uneven(
        f"""g (float[N,4,8,8] x) => (float[N,8,H,W] y)
        <float[8,4,3,3] a, float[8] c, float[8,{8 // group},3,3] b {constants}> {{
            [first] u = Conv<pads = [1, 1, 1, 1]>(x, a, c)
            {nodes}
            [second] w = Conv<group = {group}, pads = [1, 1, 1, 1]>(v, b)
            y = Relu(w)
        }}""",
        opset=opset,
    )


RESIDUAL = """g (float[N,4,8,8] x) => (float[N,5] y)
    <float[8,4,3,3] a, float[8] c, float[8,8,3,3] b, float[8,8,1,1] d, float[8,8,1,1] e,
     float[5,8] head, float[5] bias> {
    [stem] s0 = Conv<pads = [1, 1, 1, 1]>(x, a, c)
    s1 = Relu(s0)
    s2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s1)
    [inner] t0 = Conv<pads = [1, 1, 1, 1]>(s2, b)
    t1 = Relu(t0)
    [outer] t2 = Conv(t1, d, c)
    t3 = Add(t2, s2)
    t4 = Relu(t3)
    [last] t5 = Conv(t4, e)
    t6 = Relu(t5)
    t7 = GlobalAveragePool(t6)
    t8 = Flatten(t7)
    [classifier] y = Gemm<transB = 1>(t8, head, bias)
}"""


def normal(shape, count=24, seed=0, scale=1):
    random = np.random.default_rng(seed)
    return [{"x": (random.normal(size=shape) * scale).astype(np.float32)} for _ in range(count)]


@dataclass
class Result:
    proto: onnx.ModelProto
    layers: dict
    notes: list
    sqnr: float
    kernels: Counter

    @property
    def ops(self):
        return Counter(node.op_type for node in self.proto.graph.node)


@pytest.fixture
def quantize(tmp_path):
    def run(source, samples=None, store=None, **options):
        """The last third of the samples is kept for the SQNR, on the real kernels."""
        samples = samples or normal(IMAGE)
        model, cut = from_proto(source), len(samples) * 2 // 3
        context = PassContext(samples=samples[:cut], store=store)
        record = Step.of("quantize-int8", **options).run(model, context)
        proto = to_proto(model)
        onnx.checker.check_model(proto, full_check=True)
        settings = ort.SessionOptions()
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        settings.optimized_model_filepath = str(tmp_path / "executed.onnx")
        settings.intra_op_num_threads = 1
        expected, actual = (
            np.concatenate([session.run(None, sample)[0].ravel() for sample in samples[cut:]])
            for model in (source, proto)
            for session in [ort.InferenceSession(model.SerializeToString(), settings)]
        )
        sqnr = 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-30))
        executed = onnx.load(settings.optimized_model_filepath).graph.node
        layers = {layer["name"]: layer for layer in record.results["layers"]}
        return Result(proto, layers, record.notes, sqnr, Counter(n.op_type for n in executed))

    return run


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
def test_a_residual_network_runs_on_integers(quantize, method):
    result = quantize(uneven(RESIDUAL), method=method)
    assert (result.kernels["QLinearConv"], result.kernels["QLinearAdd"]) == (4, 1)
    assert result.sqnr > 35
    assert not result.kernels["QGemm"] + result.kernels["QLinearGlobalAveragePool"]
    assert "one row" in result.layers["classifier"]["reason"]
    assert all(layer["quantized"] and 0 < layer["noise"] < 0.01 for layer in result.layers.values())


@pytest.mark.parametrize(("form", "op"), [("qoperator", "QLinearConv"), ("integer", "ConvInteger")])
def test_the_other_forms(quantize, form, op):
    result = quantize(uneven(RESIDUAL), form=form)
    assert result.ops[op] == 4
    assert result.sqnr > 35


def test_no_weights_can_saturate():
    model = from_proto(uneven(RESIDUAL))
    Step.of("place-quantizers").run(model, PassContext(samples=normal(IMAGE)))
    convs = [node for node in model.nodes() if node.op == "Conv"]
    weights = [conv.operands[1].produced_by("DequantizeLinear").operands[0] for conv in convs]
    assert {w.dtype for w in weights} == {DType.INT8}
    assert not any(can_saturate(conv, w.array()) for conv, w in zip(convs, weights, strict=True))
    assert max(np.abs(w.array()).max() for w in weights) > 100


def test_symmetric_has_only_int8_zero_points_of_0(quantize):
    result = quantize(uneven(RESIDUAL), symmetric=True)
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in result.proto.graph.initializer}
    nodes = [node for node in result.proto.graph.node if node.op_type == "QuantizeLinear"]
    zero_points = [constants[node.input[2]] for node in nodes]
    assert {(z.dtype.name, z.item()) for z in zero_points} == {("int8", 0)}
    assert result.sqnr > 30


PADS = ", int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 1}"
SCALES = ", float[4] scales = {1, 1, 2, 2}"


@pytest.mark.parametrize(
    ("nodes", "constants", "group"),
    [
        ("v = Relu(u)", "", 1),
        ("v = Relu(u)", "", 2),
        ("v = Relu(u)", "", 8),
        ("v = LeakyRelu(u)", "", 1),
        ("v = AveragePool<kernel_shape = [2, 2]>(u)", "", 1),
        ("r = Relu(u)  v = Add(r, u)", "", 1),
        ("r = Relu(u)  v = Pad(r, pads)", PADS, 1),
        ('r = Relu(u)  v = Resize(r, "", scales)', SCALES, 1),
    ],
)
def test_equalization_gains_for_free(quantize, monkeypatch, nodes, constants, group):
    source = between(nodes, constants, group=group)
    result = quantize(source)
    monkeypatch.setattr(plan, "equalize", lambda *_: [])
    assert result.sqnr > quantize(source).sqnr + 6
    assert result.kernels["QLinearConv"] == 2
    assert not result.ops["Mul"]


@pytest.mark.parametrize("nodes", ["v = HardSwish(u)", "s = Sigmoid(u)  v = Mul(u, s)"])
def test_factors_are_undone_around_other_activations(quantize, nodes):
    source = between(nodes)
    result = quantize(source)
    assert result.ops["Mul"] == nodes.count("Mul") + 2
    assert result.kernels["QLinearConv"] == 2
    assert result.sqnr > 26


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("v = Clip(u, low, high)", ", float low = {0}, float high = {6}"),
        ("p, q = Split<axis = 1, num_outputs = 2>(u)  v = Concat<axis = 1>(q, p)", ""),
        ("v = Transpose<perm = [0, 2, 1, 3]>(u)", ""),
        ("r = Relu(u)  v = Pad(r, pads)", ", int64[8] pads = {0, 1, 0, 0, 0, -1, 0, 0}"),
        ("r = Relu(u)  v = Pad(r, pads, one)", PADS + ", float one = {50}"),
    ],
)
def test_no_factors_cross_what_would_change(quantize, nodes, constants):
    result = quantize(between(nodes, constants))
    assert result.kernels["QLinearConv"] == 2
    assert result.sqnr > 20


@pytest.mark.parametrize("name", ["stem", "inner", "outer", "last", "classifier", "Add"])
def test_an_excluded_node_stays_in_float(quantize, name):
    result = quantize(uneven(RESIDUAL), exclude=[name])
    excluded = [key for key, layer in result.layers.items() if not layer["quantized"]]
    assert excluded == ([] if name == "Add" else [name])
    assert result.kernels["QLinearConv"] == (4 if name in ("Add", "classifier") else 3)
    assert result.sqnr > 35


def test_with_everything_excluded_nothing_changes(quantize):
    assert quantize(uneven(RESIDUAL), exclude=["*"]).sqnr > 200


def test_another_exclusion_reuses_the_statistics(quantize, tmp_path):
    store = Store(tmp_path / "store")
    quantize(uneven(RESIDUAL), store=store, method="mse")
    entries = set((store.folder / "statistics").iterdir())
    quantize(uneven(RESIDUAL), store=store, method="mse", exclude=["inner"])
    assert entries and set((store.folder / "statistics").iterdir()) == entries


def test_logits_stay_in_float(quantize):
    text = """g (float[N,4,8,8] x) => (float[N,8,4,4] y) <float[8,4,3,3] a, float[8,8,3,3] b> {
        u = Conv(x, a)  v = Relu(u)  [scores] w = Conv(v, b)  y = Softmax<axis = 1>(w)
    }"""
    result = quantize(uneven(text))
    assert result.layers["scores"]["reason"] == "only the weights: it writes logits"
    assert result.kernels["QLinearConv"] == 1


def test_a_lone_convolution_is_quantized_all_the_same(quantize):
    text = "g (float[N,4,8,8] x) => (float[N,8,6,6] y) <float[8,4,3,3] w> { y = Conv(x, w) }"
    result = quantize(parse_proto(text))
    assert result.kernels["QLinearConv"] == 1
    assert result.sqnr > 30


def test_a_dead_channel_keeps_its_bias(quantize):
    source = between("v = Relu(u)")
    [tensor] = [t for t in source.graph.initializer if t.name == "a"]
    weights = onnx.numpy_helper.to_array(tensor).copy()
    weights[::2] *= 1e-12
    tensor.CopyFrom(onnx.numpy_helper.from_array(weights, "a"))
    result = quantize(source)
    assert result.kernels["QLinearConv"] == 2
    assert result.sqnr > 26


def test_a_convolution_that_nothing_reads_does_no_harm(quantize):
    source = between("v = Relu(u)  unread = Conv(v, z)", ", float[8,8,1,1] z")
    assert quantize(source, method="mse").sqnr > 26


def test_smoothing_tames_outliers(quantize):
    text = """g (float[N,T,8] x) => (float[N,T,16] y) <float[8,16] q, float[8,16] k, float[16] c> {
        u = MatMul(x, q)  v = MatMul(x, k)  w = Add(v, c)  y = Mul(u, w)
    }"""
    source = parse_proto(text)
    for tensor in source.graph.initializer[:2]:
        array = onnx.numpy_helper.to_array(tensor) / UNEVEN[:, None]
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    result = quantize(source, normal((1, 20, 8), scale=UNEVEN)[:8] * 3)
    assert result.ops["QuantizeLinear"] == 1
    assert result.kernels["MatMulIntegerToFloat"] == 2
    assert result.sqnr > 30


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_keeps_its_attributes(quantize, transposed):
    text = f"""g (float[8,8] x) => (float[8,6] y) <float[6,8] w, float[6] c> {{
        y = Gemm<alpha = 2.0, beta = 0.5, transA = {transposed}, transB = 1>(x, w, c)
    }}"""
    result = quantize(parse_proto(text), normal((8, 8), scale=UNEVEN)[:8] * 3)
    assert result.kernels["QGemm"] == 1
    assert result.sqnr > 30


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_every_layer_of_a_perceptron_runs_on_integers(quantize, activation):
    text = f"""g (float[N,8] x) => (float[N,8] y) <float[8,8] v, float[8,8] w, float[8] c> {{
        u = Gemm(x, v, c)  a = {activation}(u)  y = Gemm(a, w, c)
    }}"""
    result = quantize(parse_proto(text), normal((32, 8)))
    assert (result.kernels["MatMulInteger"], result.kernels["QGemm"]) == (1, 1)
    assert result.sqnr > 30


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse"])
def test_few_rows_leave_room_for_larger_values(quantize, method):
    text = "g (float[N,8] x) => (float[N,6] y) <float[8,6] w> { y = MatMul(x, w) }"
    few = normal((4, 8), count=2)
    assert quantize(parse_proto(text), [*few, {"x": few[0]["x"] * 1.5}], method=method).sqnr > 30


def test_the_range_behind_a_convolution_reaches_past_the_samples(quantize):
    text = """g (float[N,1,64,64] x) => (float[N,1,64,64] y)
        <float[1,1,1,1] a = {2}, float[1,1,1,1] b = {1}> {
        u = Conv(x, a)
        v = Relu(u)
        w = Conv(v, b)
        y = Relu(w)
    }"""
    ramp = np.linspace(0, 1, 4096, dtype=np.float32).reshape(1, 1, 64, 64)
    graph = quantize(parse_proto(text), [{"x": ramp}] * 4).proto.graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    tops = [255 * constants[n.input[1]] for n in graph.node if n.op_type == "QuantizeLinear"]
    assert tops == pytest.approx([1, 2.3, 2.3])


def test_a_model_with_a_table_convolutions_and_products(quantize):
    text = """g (int64[N,T] x) => (float[N,T,6] y)
        <float[200,8] table, float[8,8,3] w, float[8,6] out> {
        e = Gather(table, x)
        t = Transpose<perm = [0, 2, 1]>(e)
        u = Conv<pads = [1, 1]>(t, w)
        r = Relu(u)
        v = Transpose<perm = [0, 2, 1]>(r)
        y = MatMul(v, out)
    }"""
    ids = np.random.default_rng(0).integers(200, size=(24, 1, 20))
    result = quantize(parse_proto(text), [{"x": row} for row in ids])
    assert (result.kernels["QLinearConv"], result.kernels["MatMulIntegerToFloat"]) == (1, 1)
    stored = result.proto.graph.initializer
    assert [t.data_type for t in stored if t.dims == [200, 8]] == [onnx.TensorProto.INT8]
    assert result.sqnr > 30


def test_layers_without_a_range_keep_computing_in_float(quantize):
    text = """g (float[N,8] x) => (float[N,8] y) <float[8,8] v, float[8,8] w, float zero = {0}> {
        wild = Div(x, zero)
        [wild] p = MatMul(wild, v)
        nan = IsNaN(p)
        y = If(yes) <
            then_branch = t () => (float[N,8] a) { [inside] a = MatMul(x, w) },
            else_branch = e () => (float[N,8] b) { b = Where(nan, x, x) }>
    }""".replace("float[N,8] x)", "float[N,8] x, bool yes)")
    samples = [sample | {"yes": np.array(True)} for sample in normal((4, 8))]
    result = quantize(parse_proto(text), samples)
    assert "no finite range" in result.layers["wild"]["reason"]
    assert "body" in result.layers["inside"]["reason"]
    assert result.sqnr > 35


@pytest.mark.parametrize(
    ("opset", "exclude", "final"), [(11, [], 13), (11, ["*"], 11), (14, [], 14)]
)
def test_the_opset_is_raised_only_where_it_must(quantize, opset, exclude, final):
    result = quantize(between("v = Relu(u)", opset=opset), exclude=exclude)
    assert [(entry.domain, entry.version) for entry in result.proto.opset_import] == [("", final)]
    assert any("from 11 to 13" in note for note in result.notes) == (final != opset)


def test_it_refuses_without_samples():
    with pytest.raises(PassRefused, match="needs calibration samples"):
        Step.of("quantize-int8").run(from_proto(uneven(RESIDUAL)), PassContext())
