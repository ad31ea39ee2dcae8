import numpy as np
import pytest
from graph_text import Frame
from layout_models import Network, random_region, rewritten
from single_pass import operators, run_pass

from graphmill.passes import CommonOptimizations, PassContext
from graphmill.passes.layout.sinking.sink_transposes import SinkTransposes
from graphmill.passes.layout.transposes import merge_transposes
from graphmill.testing import parse_model

IN, OUT = "a = Transpose<perm=[0,2,3,1]>(x)", "y = Transpose<perm=[0,3,1,2]>(b)"


def frame(constants="", x="float[N,3,4,5] x", y="float[?,?,?,?] y", **options):
    return Frame(SinkTransposes, f"({x}) => ({y})", constants, **options)


@pytest.mark.parametrize("seed", range(120))
def test_random_regions_keep_their_results(seed):
    net, outputs = random_region(seed)
    model = rewritten(net, outputs, SinkTransposes)
    assert len(model.nodes()) <= len(net.nodes)


def test_constants_are_padded_and_permuted():
    frame("float[3] c, float[3,1,1] d").rewrites(f"{IN} b = PRelu(a, c) {OUT}", "y = PRelu(x, d)")


@pytest.mark.parametrize(
    ("opset", "before", "after"),
    [
        (9, "Slice<starts=[0,1], ends=[9,3]>(a)", "Slice<starts=[0,1], ends=[9,3], axes=[0,2]>(x)"),
        (9, "Pad<pads=[0,1,2,3,0,4,5,6]>(a)", "Pad<pads=[0,3,1,2,0,6,4,5]>(x)"),
        (7, "Upsample<scales=[1.,2.,3.,1.]>(a)", "Upsample<scales=[1.,1.,2.,3.]>(x)"),
        (18, "Pad(a, two, , one)", "Pad(x, two, , second)"),
        (18, "Resize<axes=[1]>(a, , , second)", "Resize<axes=[2]>(x, , , second)"),
        (18, 'Resize<mode="linear">(a, , nhwc)', 'Resize<mode="linear">(x, , nchw)'),
        (13, "Softmax(a)", "Softmax<axis=1>(x)"),
    ],
)
def test_axes_and_lists_follow(opset, before, after):
    constants = (
        "int64[2] two = {1, 2}, int64[1] one = {1}, int64[1] second = {2},"
        " float[4] nhwc = {1, 2, 3, 1}, float[4] nchw = {1, 1, 2, 3}"
    )
    frame(constants, opset=opset).rewrites(f"{IN} b = {before} {OUT}", f"y = {after}")


def test_a_reduction_of_everything_needs_no_transpose():
    frame().rewrites(f"{IN} y = ReduceSum(a)", "y = ReduceSum(x)")


def test_a_computed_list_is_gathered():
    frame("int64[4] i = {0, 3, 1, 2}", x="float[2,3,4,5] x, float[2,8,7,3] z").rewrites(
        f"{IN} s = Shape(z) b = Resize(a, , , s) {OUT}",
        "s = Shape(z) t = Gather(s, i) y = Resize(x, , , t)",
    )


@pytest.mark.parametrize(
    ("opset", "node"),
    [(12, "Softmax<axis=3>(a)"), (18, "LayerNormalization(a, c)"), (18, "CumSum(a, i)")],
)
def test_these_fix_the_layout(opset, node):
    frame("float[3] c, int64 i = {1}", opset=opset).keeps(f"{IN} b = {node} {OUT}")


def test_an_old_softmax_moves_if_its_axes_stay_last():
    swap = "Transpose<perm=[1,0,2,3]>"
    frame(opset=11).rewrites(
        f"a = {swap}(x) b = Softmax<axis=2>(a) y = {swap}(b)", "y = Softmax<axis=2>(x)"
    )


def test_a_resize_keeps_axes_that_the_runtime_interpolates():
    frame("float[4] s = {1, 1, 2, 2}").keeps(f'{IN} b = Resize<mode="cubic">(a, , s) {OUT}')


def test_a_written_out_layer_normalization_stays_on_the_last_axis():
    frame("float two = {2}, float e = {0.001}, float[3] g, float[3] h", opset=13).keeps(
        f"{IN} m = ReduceMean<axes=[-1]>(a) d = Sub(a, m) s = Pow(d, two)"
        " v = ReduceMean<axes=[-1]>(s) w = Add(v, e) r = Sqrt(w) n = Div(d, r)"
        f" k = Mul(n, g) b = Add(k, h) {OUT}"
    )


def test_nothing_moves_without_a_gain():
    frame().keeps(f"{IN} y = Relu(a)")


def test_a_transpose_moves_to_where_the_data_is_smallest():
    frame("int64[2] i = {0, 2}").rewrites(
        f"{IN} y = Gather<axis=1>(a, i)",
        "b = Gather<axis=2>(x, i) y = Transpose<perm=[0,2,3,1]>(b)",
    )


def test_a_concat_of_many_inputs_is_left_out():
    inputs = "float[2,3,4,5] x, float[2,4,5,1] r, float[2,4,5,1] g, float[2,4,5,1] l"
    frame(x=inputs).rewrites(
        f"{IN} c = Concat<axis=3>(r, g, l) b = Add(a, c) {OUT}",
        "c = Concat<axis=3>(r, g, l) t = Transpose<perm=[0,3,1,2]>(c) y = Add(x, t)",
    )


def test_a_bias_stays_with_its_product():
    g = frame("float[3,3] w, float[3] c", x="float[2,3,4,5] x, float[2,4,5,3] z")
    head = "m = MatMul(z, w) n = Add(m, c)"
    g.rewrites(
        f"{head} {IN} b = Add(a, n) {OUT}",
        f"{head} t = Transpose<perm=[0,3,1,2]>(n) y = Add(x, t)",
    )


def test_a_value_that_a_body_reads_keeps_its_layout_and_bodies_are_sunk_too():
    def text(outer, inner):
        branches = (
            f"then_branch = t () => (float[?,?,?,?] p) {{ {inner} }},"
            " else_branch = e () => (float[?,?,?,?] q) { q = Neg(b) }"
        )
        return f"{outer} z = If<{branches}>(c)"

    frame(x="float[N,3,4,5] x, bool c", y="float[?,?,?,?] y, float[?,?,?,?] z").rewrites(
        text(f"{IN} b = Relu(a) {OUT}", "i = Transpose(b) j = Tanh(i) p = Transpose(j)"),
        text("y = Relu(x) b = Transpose<perm=[0,2,3,1]>(y)", "p = Tanh(b)"),
    )


def test_a_shared_constant_is_not_copied_beyond_the_budget():
    g = frame("float[1,8,8,3] c", "float[1,3,8,8] x", "float[?,?,?,?] y, float[?,?,?,?] z")
    g.options["context"] = PassContext(max_growth=0)
    g.keeps(f"{IN} b = Add(a, c) {OUT} z = Neg(c)", "the model would grow")


def test_the_callback_keeps_a_node_in_its_layout():
    model = parse_model(frame().text(f"{IN} b = Relu(a) {OUT}"))
    assert not run_pass(SinkTransposes, model, spare=lambda node: node.op == "Relu").changed


def mobile_network(quantize, excite):
    net = Network(opset=13)
    q = {"tensor": net.quantized, "axis": lambda x: net.quantized(x, -1)}.get(quantize, lambda x: x)
    x = q(net.conv(q(net.input(2, 6, 5, 3, dynamic=[0])), 4))
    x = q(net.op("PRelu", x, net.weight(1, 1, 4)))
    y = q(net.op("Pad", x, net.const([0, 1, 0, 0, 0, 0, 1, 0]), shape=(2, 7, 6, 4)))
    y = net.op("MaxPool", net.transpose(y, (0, 3, 1, 2)), kernel_shape=[2, 2], shape=(2, 4, 6, 5))
    y = q(net.conv(q(net.transpose(y, (0, 2, 3, 1))), 4))
    if excite == "conv":
        s = q(net.op("ReduceMean", y, axes=[1, 2], shape=(2, 1, 1, 4)))
        s = q(net.conv(q(net.op("Relu", net.conv(s, 2, 1))), 4, 1))
    else:
        s = q(net.op("ReduceMean", y, axes=[1, 2], keepdims=0, shape=(2, 4)))
        s = q(net.op("MatMul", s, net.weight(4, 4)))
        s = q(net.op("Reshape", s, net.const([-1, 1, 1, 4]), shape=(2, 1, 1, 4)))
    y = q(net.op("Mul", y, q(net.op("Sigmoid", s))))
    bias = net.op(
        "DequantizeLinear", net.const([1, 2, 3, 4], np.int8), net.const(0.1, np.float32), shape=[4]
    )
    x = q(net.op("Add", q(net.op("Add", x, y)), bias))
    x = q(net.op("Concat", x, q(net.conv(x, 2)), axis=3, shape=(2, 6, 5, 6)))
    scales = net.const([1, 2, 2, 1], np.float32)
    x = q(net.op("Resize", x, "", scales, mode="linear", shape=(2, 12, 10, 6)))
    return net, q(net.op("Relu", net.conv(x, 3)))


@pytest.mark.parametrize("excite", ["conv", "dense"])
@pytest.mark.parametrize("quantize", ["no", "tensor", "axis"])
def test_an_nhwc_network_keeps_transposes_only_at_its_ends(quantize, excite):
    net, y = mobile_network(quantize, excite)
    model = rewritten(net, [y], CommonOptimizations)
    kinds = operators(model)
    assert [kind for kind in kinds if kind in ("Transpose", "Conv")][1:-1] == ["Conv"] * (
        6 if excite == "conv" else 4
    )
    for node in model.nodes():
        if node.op == "Transpose":
            assert not node.operands[0].produced_by("DequantizeLinear")


def test_a_classifier_absorbs_the_last_transpose():
    net, x = mobile_network("no", "conv")
    flat = net.op("Reshape", x, net.const([-1, 360]), shape=(2, 360))
    y = net.op("MatMul", flat, net.weight(360, 5), shape=(2, 5))
    assert operators(rewritten(net, [y], CommonOptimizations)).count("Transpose") == 1


def test_a_long_residual_network_is_one_region():
    net = Network()
    x = net.conv(net.input(1, 2, 2, 2), 2, 1)
    for _ in range(300):
        x = net.op("Tanh", net.op("Add", x, net.conv(x, 2, 1)))
    model = rewritten(net, [x], SinkTransposes, merge_transposes)
    assert operators(model).count("Transpose") == 2
