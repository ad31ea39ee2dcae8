"""Each converter keeps the results in onnxruntime, and what cannot be converted is refused."""

import numpy as np
import onnx
import pytest
from opset_conversions import FOUR, ROI, converted, model, scales
from plain_runs import run_plainly

from graphmill.formats.onnx import from_proto
from graphmill.passes import Manager, PassContext, PassRefused
from graphmill.passes.opsets.targets import ConvertOpSet2ToOpSet1, ConvertOpSet3ToOpSet2, LowerOpset

X = np.random.default_rng(0).normal(size=(2, 4, 5, 6)).astype(np.float32)


def assert_converts(proto, opset, name=None, feeds=({"x": X},)):
    context = PassContext()
    result = converted(proto, opset, context)
    onnx.checker.check_model(result, full_check=True)
    assert {entry.domain: entry.version for entry in result.opset_import}[""] == opset
    assert name is None or context.recorder.fired[name]
    for feed in feeds:
        for pair in zip(run_plainly(result, feed), run_plainly(proto, feed), strict=True):
            np.testing.assert_allclose(*pair, 1e-5, 1e-5, strict=True)
    return result


ASYMMETRIC = 'coordinate_transformation_mode = "asymmetric"'
WEIGHTS = "int8[4,1,1] q = {-128, 3, 7, 127}, float[4] s = {1, 2, 3, 4}, int8[4] z = {5, 0, 1, -9}"
CONVERSIONS = [
    ("parameters", 9, 23, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", ""),
    ("parameters", 13, 7, "y = Slice(x, a, b, b)", "int64[1] a = {1}, int64[1] b = {-1}"),
    ("parameters", 9, 11, "y, i = TopK<k = 2>(x)", ""),
    ("parameters", 10, 13, "y = Clip<min = -0.5>(x)", ""),
    ("parameters", 13, 10, "y = Clip(x, a, b)", "float a = {2}, float b = {1}"),
    ("parameters", 13, 10, "a = ReduceMean<keepdims = 0>(x)  y = Clip(x, , a)", ""),
    ("parameters", 10, 18, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)", ""),
    ("parameters", 9, 13, "y, mask = Dropout<ratio = 0.2>(x)", ""),
    ("parameters", 11, 18, "r = ReduceMax<axes = [1]>(x)  y = ReduceSum<axes = [-1]>(r)", ""),
    ("parameters", 18, 12, "y = ReduceL1<noop_with_empty_axes = 1>(x)", ""),
    ("negatives", 13, 10, "y = Gather<axis = -1>(x, i)", "int32[2] i = {-1, 0}"),
    ("negatives", 13, 7, "y = Gather<axis = 1>(x, i)", "int64[2] i = {-1, 0}"),
    (
        "negatives",
        11,
        7,
        "r = ReduceMax<axes = [-1], keepdims = 0>(x)  y = Unsqueeze<axes = [-2]>(r)",
        "",
    ),
    ("resize", 7, 19, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", ""),
    ("resize", 9, 13, 'c = Abs(s)  y = Upsample<mode = "nearest">(x, c)', scales(2, 1.5)),
    ("resize", 10, 13, "y = Resize(x, s)", scales(0.6, 0.7)),
    ("resize", 10, 13, "y = Resize(x, s)", scales(0.6, 1.7)),
    ("resize", 10, 13, "c = Abs(s)  y = Resize(x, c)", scales(1.6, 0.7)),
    ("resize", 10, 13, 'y = Resize<mode = "linear">(x, s)', scales(0.6, 1.7)),
    ("resize", 13, 7, "y = Resize(x, , s)", scales(2, 3)),
    ("resize", 13, 10, f'y = Resize<mode = "linear", {ASYMMETRIC}>(x, , s)', scales(0.6, 1.7)),
    ("resize", 18, 11, "y = Resize<axes = [-1, 2]>(x, , , n)", "int64[2] n = {3, 9}"),
    ("softmax", 11, 13, "y = Softmax(x)", ""),
    ("softmax", 11, 13, "y = Hardmax<axis = 3>(x)", ""),
    ("softmax", 13, 7, "y = LogSoftmax<axis = 1>(x)", ""),
    ("softmax", 13, 7, "y = Softmax(x)", ""),
    ("split", 13, 18, "a, y = Split<axis = 1>(x)", ""),
    ("split", 18, 11, "a, y = Split<axis = 2, num_outputs = 2>(x)", ""),
    ("shape", 15, 8, "s = Shape<start = -4>(x)  y = ConstantOfShape(s)", ""),
    ("shape", 18, 11, "y = Pad(x, p, , a)", "int64[2] p = {1, 2}, int64[1] a = {-2}"),
    ("defaults", 10, 21, "y = RoiAlign(x, r, b)", ROI),
    ("defaults", 16, 20, 'y = GridSample<mode = "bicubic">(x, g)', "float[2,3,3,2] g"),
    ("defaults", 20, 16, "y = GridSample(x, g)", "float[2,3,3,2] g"),
    ("defaults", 13, 7, "c = Constant<value_floats = [2.0]>()  y = Sum(x, c)", ""),
    ("group-norm", 21, 17, "y = GroupNormalization<num_groups = 2>(x, s, s)", "float[4] s"),
    ("quantize", 13, 10, "w = DequantizeLinear<axis = 0>(q, s, z)  y = Mul(x, w)", WEIGHTS),
    ("types", 11, 9, "r = Sqrt(x)  e = Equal(r, r)  y = Cast<to = 1>(e)", ""),
    ("types", 13, 11, "y = Pow(x, n)", "int64 n = {3}"),
    ("types", 14, 9, "i = Cast<to = 6>(x)  r = Relu(i)  y = Cast<to = 1>(r)", ""),
]


@pytest.mark.parametrize(("name", "source", "target", "nodes", "constants"), CONVERSIONS)
def test_results_are_kept(name, source, target, nodes, constants):
    counted = None if name == "group-norm" else f"convert-{name}"
    assert_converts(model(source, nodes, constants), target, counted)


@pytest.mark.parametrize("channels", ["4", "K"])
def test_group_statistics_are_repeated_for_each_channel(channels):
    head = FOUR.replace("4", channels)
    proto = model(
        18, "y = GroupNormalization<num_groups = 2>(x, s, s)", "float[2] s = {2, 3}", head
    )
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = ((normal + 1) * [[2], [3]]).reshape(X.shape)
    np.testing.assert_allclose(run_plainly(converted(proto, 21), {"x": X})[0], expected, atol=1e-4)


def test_sizes_of_zero_survive():
    feeds = [{"x": X}, {"x": X[:0]}, {"x": X[:, :, :0]}, {"x": X[..., :0]}]
    nodes = "s = Shape(x)  t = Gather(s, i)  y = Reshape<allowzero = 1>(x, t)"
    assert_converts(model(14, nodes, "int64[4] i = {3, 2, 1, 0}"), 10, "convert-shape", feeds)
    assert_converts(model(11, "y = Softmax<axis = 2>(x)"), 14, "convert-softmax", feeds)


def test_allowzero_is_dropped_where_zeros_would_be_copied():
    result = assert_converts(model(14, "s = Shape(x)  y = Reshape<allowzero = 1>(x, s)"), 13)
    assert [node.op_type for node in result.graph.node] == ["Shape", "Reshape"]


def test_a_window_that_starts_in_the_padding_is_not_counted():
    head = "g (float[2,4,5,6] x) => (float[2,4,2,2] y)"
    nodes = "y = MaxPool<kernel_shape = [1, 1], strides = [3, 3], ceil_mode = 1>(x)"
    assert_converts(model(22, nodes, head=head), 21, "convert-defaults")


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
def test_bernoulli_is_written_out_by_its_definition(seed):
    result = converted(model(15, f"y = Bernoulli{seed}(x)"), 14)
    onnx.checker.check_model(result, full_check=True)
    noise = next(node for node in result.graph.node if node.op_type == "RandomUniformLike")
    assert [attr.f for attr in noise.attribute if attr.name == "seed"] == [3.0] * bool(seed)


def test_bodies_are_converted():
    branch = "b () => (float[A,B,C,D] {0}) {{ {0} = ReduceSum<axes = [{1}]>(x) }}"
    branches = f"then_branch = {branch.format('p', 1)}, else_branch = {branch.format('q', 2)}"
    raised = assert_converts(model(11, f"y = If<{branches}>(c)", "bool c = {1}"), 18)
    assert_converts(raised, 11, "convert-parameters")


def with_function(call, body):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 12, "own" : 1]>
        {FOUR} {{ y = own.F{call}(x) }}
        <domain: "own", opset_import: ["" : 12]> F<axes>(a) => (b) {{ b = {body}(a) }}""")


def test_local_functions_that_stay_are_converted():
    raised = assert_converts(with_function("", "ReduceMean<axes = [1]>"), 18)
    assert raised.functions[0].opset_import[0].version == 18
    assert assert_converts(raised, 11).ir_version == 8


def test_an_attribute_of_the_caller_cannot_become_an_input():
    with pytest.raises(PassRefused, match="it takes an attribute from its function's caller"):
        converted(with_function("<axes = [1]>", "ReduceMean<axes: ints = @axes>"), 18)


def test_the_ir_version_follows_and_listed_weights_stay_constant():
    old = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["" : 8]>
        g (float[N,4,H,W] x, float[1] w = {2}) => (float[A,B,C,D] y) { y = Mul(x, w) }""")
    raised = assert_converts(old, 23)
    assert (raised.ir_version, [port.name for port in raised.graph.input]) == (11, ["x"])
    assert assert_converts(raised, 13).ir_version == 7
    assert assert_converts(raised, 7).ir_version == 4


@pytest.mark.parametrize(
    ("kind", "opset"), [(ConvertOpSet3ToOpSet2, 17), (ConvertOpSet2ToOpSet1, 13)]
)
def test_newer_operators_are_written_out(kind, opset):
    nodes = """a = Gelu(x)  b = LayerNormalization(a, s)  c = HardSwish(b)
        d, e, y = Split<axis = 2, num_outputs = 3>(c)"""
    proto = model(20, nodes, "float[6] s", FOUR.replace("H,W", "5,6"))
    assert_converts(proto, opset)
    graph, manager = from_proto(proto), Manager()
    manager.register_pass(kind)
    assert manager.run_passes(graph) and graph.header.opset == opset
    assert not manager.run_passes(graph)
    assert ("LayerNormalization" in {node.op for node in graph.walk()}) == (opset == 17)


@pytest.mark.parametrize("passes", [(), ("lower-to-opset13",), ("decompose-last-index",)])
def test_a_callback_that_keeps_a_newer_node_refuses(passes):
    head = FOUR.replace("float[A", "int64[A")
    nodes = "y = ArgMax<select_last_index = 1>(x)" if "decompose-last-index" in passes else ""
    graph = from_proto(model(14, nodes, head=head) if nodes else model(14, "y = HardSwish(x)"))
    manager = Manager()
    manager.register_pass(ConvertOpSet2ToOpSet1)
    manager.register_pass(LowerOpset, opset=11)
    manager.get_pass_config().set_callback(lambda node: True, *passes)
    with pytest.raises(PassRefused, match="a callback keeps it"):
        manager.run_passes(graph)


def test_a_refusal_lists_every_node():
    nodes = "a = GridSample(x, g)  b = CumSum(a, i)  y = GridSample(b, g)"
    with pytest.raises(PassRefused, match=r'GridSample ".*a", ".*y": opset 15.*; CumSum ".*b"'):
        converted(model(16, nodes, "float[2,3,3,2] g, int64 i = {1}"), 10)


def test_raising_names_the_highest_opset_that_works():
    proto = model(15, "y = RandomNormalLike(x)")
    with pytest.raises(PassRefused, match=r"RandomNormalLike.*no kernel.*that works is 21"):
        converted(proto, 23)
    assert converted(proto, 21)
