"""Each operator that a mask crosses, and the near misses that cancel it."""

import pytest
from pruned_networks import COLUMNS, network, prune, weight_shapes
from single_pass import run_pass

from graphmill.formats.onnx import from_proto
from graphmill.passes import Pruning

CONSTANTS = {
    "float[4,3,1,1] w", "float[4] b = {1, 0.5, 0.75, -1}", "float[4,3,1,1] other",
    "float[4,3,1,1] live", "float[4,3,1,1] half", "float[2,4,1,1] v", "float[2,4,3,3] v3",
    "float[4,2,2,2] vt", "float[4,1,1] each", "float[4,4,4] field", "float[4,4] plane",
    "float[4] s = {1, 2, 3, 4}", "float[4] t", "float[4,1,3,3] d", "float[8,1,3,3] d2",
    "float[4,2,1,1] grouped", "float[2,8,1,1] v8", "float[2,7,1,1] v7", "float[64,2] m64",
    "float[4,2] m4", "float[2,4] m2", "float[2] c2", "float[1,3,1,1] single", "float[2,2,1,1] v2",
    "float low = {0.6}", "float step = {0.25}", "uint8 point = {128}", "bool yes = {1}",
    "uint8[4] points = {1, 2, 3, 4}", "int64[2] space = {2, 3}", "int64[1] one = {1}",
    "int64[8] rim = {0, 0, 1, 1, 0, 0, 1, 1}", "int64[8] deep = {0, 2, 0, 0, 0, 2, 0, 0}",
    "float[4] twice = {1, 1, 2, 2}", "float[4] wide = {1, 2, 1, 1}", "int64[4] big = {2, 4, 8, 8}",
    "int64[2] flat = {0, 64}", "int64[2] rest = {2, -1}", "int64[4] copied = {0, 0, 2, 8}",
    "int64[4] mixed = {4, 2, 4, 4}", "int64[4] halves = {2, 2, 8, 4}", "float[2,4,4,4] full",
    "int64[5] shifted = {2, 1, 4, 4, 4}",
}  # fmt: skip


def source(nodes, *, rank=4, bias="b", opset=18, dead=(1, 2)):
    """`c` has 4 channels. Those that are dead hold 0.5 and 0.75, or 0 without a bias."""
    nodes = f"c = Conv(x, w{', b' if bias else ''})  {nodes}"
    words = set(nodes.replace("(", " ").replace(")", " ").replace(",", " ").split())
    constants = ", ".join(sorted(one for one in CONSTANTS if one.split()[1] in words))
    shape = ",".join("?" * rank)
    text = f"g (float[2,3,4,4] x) => (float[{shape}] y) <{constants}> {{ {nodes} }}"
    return network(text, opset=opset, w=list(dead), other=[1, 2], half=[1])


def filters_left(nodes, **options):
    model, _ = prune(source(nodes, **options))
    return weight_shapes(model)[0][0]


READ = "  y = Conv(r, v)"


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"r = {op}(c)" for op in ("Relu", "Sigmoid", "HardSwish", "Erf", "Identity", "Dropout")),
        "r = Clip(c, low)",
        "h = Cast<to = 11>(c)  r = Cast<to = 1>(h)",
        *(f"r = {op}(c, each)" for op in ("Add", "Sub", "Mul", "Div", "PRelu", "Max")),
        "r = Mul(c, c)",
        "k = Greater(c, low)  r = Where(k, c, each)",
        "o = Conv(x, other, t)  r = Add(c, o)",
        "o = Conv(x, other)  r = Sum(c, o, each)",
        "r = BatchNormalization(c, t, b, t, s)",
        "r = InstanceNormalization<epsilon = 1.0>(c, s, t)",
        "r = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c)",
        "r = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c)",
        *(f"r = {op}(c)" for op in ("GlobalAveragePool", "GlobalMaxPool")),
        *(f"r = Reduce{kind}(c, space)" for kind in ("Mean", "Max", "Min", "Sum")),
        'r = Resize<mode = "linear">(c, , twice)',
        'r = Resize<mode = "cubic">(c, , , big)',
        'r = Pad<mode = "reflect">(c, rim)',
        "q = QuantizeLinear(c, step, point)  r = DequantizeLinear(q, step, point)",
        "q = QuantizeLinear(c, s, points)  r = DequantizeLinear(q, s, points)",
        "r = Conv<group = 4>(c, d, t)",
        "r = Transpose<perm = [0, 1, 3, 2]>(c)",
        "r = Concat<axis = 2>(c, c)",
        "r = Reshape(c, copied)",
        "u = Unsqueeze(c, one)  r = Squeeze(u, one)",
        "u = Reshape(c, shifted)  r = Squeeze(u, one)",
    ],
)
def test_a_constant_crosses(nodes):
    assert filters_left(nodes + READ) == 2


@pytest.mark.parametrize(
    ("nodes", "rank"),
    [
        ("r = Conv<group = 4>(c, d2)  y = Conv(r, v8)", 4),
        ("r = Concat<axis = 1>(x, c)  y = Conv(r, v7)", 4),
        ("o = Conv(x, half)  r = Concat<axis = -3>(o, c)  y = Conv(r, v8)", 4),
        ('y = Conv<auto_pad = "SAME_UPPER">(c, v)', 4),
        ("y = Conv<strides = [2, 2]>(c, v3, c2)", 4),
        ("r = Flatten(c)  y = Gemm<alpha = 2.0, beta = 0.5>(r, m64, c2)", 2),
        ("r = Flatten(c)  y = Gemm(r, m64, low)", 2),
        ("r = Reshape(c, flat)  y = MatMul(r, m64)", 2),
        ("r = Reshape(c, rest)  p = MatMul(r, m64)  y = Add(c2, p)", 2),
        ("n = Transpose<perm = [0, 2, 3, 1]>(c)  r = Flatten(n)  y = MatMul(r, m64)", 2),
        ("n = Transpose<perm = [0, 2, 3, 1]>(c)  y = MatMul(n, m4)", 4),
        ("n = Transpose<perm = [0, 2, 1, 3]>(c)  y = MatMul(m2, n)", 4),
        ("r = ReduceMean<keepdims = 0>(c, space)  y = Gemm<transB = 1>(r, m2)", 2),
        ("r = ReduceMax<keepdims = 0>(c, space)  n = Transpose(r)  y = Gemm<transA = 1>(n, m4)", 2),
    ],
)
def test_a_constant_moves_into_the_readers_bias(nodes, rank):
    model, _ = prune(source(nodes, rank=rank))
    assert weight_shapes(model)[0][0] == 2


def test_upsample():
    assert filters_left("r = Upsample(c, twice)" + READ, opset=9) == 2


REVIVED = "the channel is not constant after this node"
PADDING = "a constant other than 0 meets padding"


def assert_kept(proto, reason):
    _, record = prune(proto)
    assert not record.changed
    assert reason in record.declined["pruning"]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Conv<pads = [1, 1, 1, 1]>(c, v3)", PADDING),
        ('y = Conv<auto_pad = "SAME_LOWER">(c, v3)', PADDING),
        ("y = ConvTranspose(c, vt)", PADDING),
        ("r = Pad(c, rim)" + READ, REVIVED),
        ("r = Conv<group = 4, pads = [1, 1, 1, 1]>(c, d)" + READ, REVIVED),
        (
            "r = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(c)"
            + READ,
            REVIVED,
        ),
        ("r = LpPool<kernel_shape = [2, 2]>(c)" + READ, REVIVED),
        ("r = ReduceL2(c, space)" + READ, REVIVED),
        ("r = Mul(c, field)" + READ, REVIVED),
        ("o = Conv(x, live)  r = Mul(o, c)" + READ, REVIVED),
        ("o = Conv(x, single)  r = Mul(o, c)" + READ, REVIVED),
    ],
)
def test_only_zero_crosses(nodes, reason):
    assert filters_left(nodes, bias=None) == 2
    assert_kept(source(nodes), reason)


BODY = "a () => (float[2,2,4,4] z) { z = Conv(c, v) }"


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Relu(c)", "the channels are an output"),
        ("r = Softmax<axis = 1>(c)" + READ, "the operator needs all channels"),
        ("r = LRN<size = 3>(c)" + READ, "the operator needs all channels"),
        ("r = LayerNormalization<axis = 1>(c, field)" + READ, "the operator needs all channels"),
        ("n = Shape(c)  r = Reshape(c, n)" + READ, "the operator needs all channels"),
        ("o = Conv(x, live)  r = Add(c, o)" + READ, REVIVED),
        ("r = Add(c, plane)" + READ, REVIVED),
        ("o = Conv(x, other)  r = Concat<axis = 2>(c, o)" + READ, REVIVED),
        ("r = Pad(c, rim, low)" + READ, REVIVED),
        ("r = Reshape(c, halves)  y = Conv(r, v2)", REVIVED),
        ("r = Concat<axis = 2>(c, full)" + READ, "another operand cannot lose channels"),
        ("o = Relu(full)  r = Mul(c, o)" + READ, "another operand cannot lose channels"),
        ("r = Conv<group = 2>(c, grouped)" + READ, "a grouped convolution"),
        ("o = Relu(v)  y = Conv(c, o)", "the weights are not constant"),
        ("y = MatMul(c, full)", "the weights are not a matrix"),
        ("y = ReduceMean(c, one)", "the operator works across the channels"),
        ("r = Pad(c, deep)  y = Conv(r, v8)", "the number of channels may change"),
        ("r = Resize(c, , wide)  y = Conv(r, v8)", "the number of channels may change"),
        ("r = Reshape(c, mixed)  y = Conv(r, v2)", "the new shape mixes the channels"),
        ("r = Squeeze(c)" + READ, "the new shape is only known at run time"),
        ("r = Dropout(c, low, yes)" + READ, "training mode"),
        (
            "o = Abs(s)  r = BatchNormalization(c, t, b, t, o)" + READ,
            "the parameters are not constants for each channel",
        ),
        (
            "q = QuantizeLinear<axis = 2>(c, s, points)"
            "r = DequantizeLinear<axis = 2>(q, s, points)" + READ,
            "the scales are not constant within a channel",
        ),
        (
            "r = Transpose<perm = [0, 2, 1, 3]>(c)" + READ,
            "the channels are not on the operator's channel axis",
        ),
        (
            "n = Transpose<perm = [0, 2, 1, 3]>(c)  r = GlobalMaxPool(n)" + READ,
            "the channels are not on the operator's channel axis",
        ),
        (f"y = If<then_branch = {BODY}, else_branch = {BODY}>(yes)", "a body reads the channels"),
    ],
)
def test_a_near_miss_stays(nodes, reason):
    assert_kept(source(nodes), reason)


def test_masks_that_meet_are_intersected():
    assert filters_left("o = Conv(x, half)  r = Add(c, o)" + READ) == 3


def test_a_block_of_channels_becomes_one():
    assert filters_left("r = Reshape(c, halves)  y = Conv(r, v2)", bias=None, dead=(2, 3)) == 2


def test_one_channel_stays():
    assert filters_left("r = Relu(c)" + READ, dead=range(4)) == 1


def test_a_zero_takes_the_gate_of_its_channel_along():
    nodes = """p = GlobalAveragePool(c)  h = Conv(p, v)  e = Conv(h, grouped, t)
        gate = Sigmoid(e)  r = Mul(c, gate)"""
    model, _ = prune(source(nodes + READ, bias=None))
    assert [shape[:2] for shape in weight_shapes(model)] == [(2, 3), (2, 2), (2, 2), (2, 2)]


@pytest.mark.parametrize(
    ("layer", "shape", "dead"),
    [
        ("c = Gemm(x, w, b)", "3,4", COLUMNS),
        ("c = Gemm<transB = 1, beta = 3.0>(x, w, b)", "4,3", [1, 2]),
        ("p = MatMul(x, w)  c = Add(p, b)", "3,4", COLUMNS),
    ],
)
def test_masks_start_at_products(layer, shape, dead):
    text = f"""g (float[N,3] x) => (float[N,2] y) <float[{shape}] w, float[4] b, float[4,2] v> {{
        {layer}  r = Tanh(c)  y = MatMul(r, v) }}"""
    model, _ = prune(network(text, w=dead))
    assert weight_shapes(model)[1] == (2, 2)


def test_masks_start_at_a_transposed_convolution():
    text = """g (float[N,3,H,W] x) => (float[N,2,?,?] y)
        <float[3,4,2,2] w, float[4] b, float[2,4,1,1] v> {
        c = ConvTranspose<strides = [2, 2]>(x, w, b)  y = Conv(c, v) }"""
    assert weight_shapes(prune(network(text, w=COLUMNS))[0]) == [(3, 2, 2, 2), (2, 2, 1, 1)]


def test_a_scale_of_zero_makes_a_channel_dead():
    text = """g (float[N,3,4,4] x) => (float[N,2,4,4] y)
        <float[3,3,1,1] w, float[3] s = {1, 0, 2}, float[3] b, float[3] var = {1, 2, 3},
        float[2,3,1,1] v> {
        c = Conv(x, w)  n = BatchNormalization(c, s, b, b, var)  y = Conv(n, v) }"""
    assert weight_shapes(prune(network(text))[0]) == [(2, 3, 1, 1), (2, 2, 1, 1)]


QUANTIZED = """g (float[N,3] x) => (float[N,2] y) <int8[4,3] w, float[4] s = {0.1, 0.2, 0.3, 0.4},
    int8[4] z = {1, 5, 5, 2}, int32[4] b, float[2,4] v, float step = {0.01}, int8 zero = {0}> {
    wd = DequantizeLinear<axis = 0>(w, s, z)  bd = DequantizeLinear<axis = 0>(b, s)
    vq = QuantizeLinear(v, step, zero)  vd = DequantizeLinear(vq, step, zero)
    c = Gemm<transB = 1>(x, wd, bd)  r = Relu(c)  y = Gemm<transB = 1>(r, vd) }"""


def test_quantized_weights_are_dead_at_their_zero_point_and_stay_quantized():
    text = QUANTIZED.replace("int32[4] b", "int32[4] b = {3, 0, -7, 9}")
    model, _ = prune(network(text, fill=5, w=[1, 2]))
    assert weight_shapes(model) == [(2, 3), (2, 2)]
    assert [node.op for node in model.walk()].count("DequantizeLinear") == 3
    assert not prune(network(text, fill=0, w=[1, 2]))[1].changed


def test_a_quantized_layer_takes_no_constant():
    text = QUANTIZED.replace("int32[4] b", "int32[4] b = {3, 4, 7, 9}")
    reason = "a constant other than 0 meets quantized weights"
    assert_kept(network(text, fill=5, w=[1, 2]), reason)


@pytest.mark.parametrize(
    ("inputs", "nodes", "reason"),
    [
        (
            ", float[2,K] z",
            "j = Concat<axis = 1>(z, c)  y = Relu(j)",
            "the offset of the channels is only known at run time",
        ),
        (", float[2,5] z", "p = MatMul(x, u)  y = Add(p, z)", "the channel is broadcast"),
        (", float[] z", "y = Add(c, z)", "rank is unknown"),
        ("", "i = Cast<to = 6>(c)  y = MatMul(i, whole)", "the layer computes in integers"),
        ("", "i = Cast<to = 6>(c)  y = Div(i, i)", "the constant cannot be computed"),
        ("", "y = MatMul(c, huge)", "the weights are not finite"),
    ],
)
def test_what_cannot_be_proved_stays(inputs, nodes, reason):
    text = f"""g (float[2,3] x{inputs}) => (y) <float[3,4] w, float[3,1] u = {{0, 0, 0}},
        int32[4,2] whole, float[4,1] huge = {{1, inf, 1, 1}}> {{ c = MatMul(x, w)  {nodes} }}"""
    proto = network(text, w=COLUMNS)
    record = run_pass(Pruning, from_proto(proto))
    assert not record.changed
    assert reason in record.declined["pruning"]
