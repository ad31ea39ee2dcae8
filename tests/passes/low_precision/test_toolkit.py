"""The toolkit's functions on layers, constants, quantizers and dequantizations."""

import numpy as np
import pytest
from fake_quantized import assert_computes, graph, node_of, ops, replace_output, run, source

from graphmill.formats.onnx import to_proto
from graphmill.ir import DType, Tensor, tensor
from graphmill.ir.builder import Builder
from graphmill.passes.low_precision.toolkit import constants, layers, quantizers
from graphmill.passes.low_precision.toolkit import dequantization as views
from graphmill.passes.low_precision.toolkit.limits import Limits, integer_range

U8, I8 = DType.UINT8, DType.INT8


def last(signature, declared, nodes, opset=21):
    head = f"g ({signature}) => (float[] y)" + (f" <{declared}>" if declared else "")
    return node_of(graph(f"{head} {{ {nodes} }}", opset), "y")


def quantizer(low, high, levels=256, x="float[2,3] x", opset=21):
    builder = Builder(model := graph(f"g ({x}) => (float[] y) {{ y = Relu(x) }}", opset))
    low, high = np.asarray(low, float), np.asarray(high, float)
    return builder, Limits(low, high, low, high, levels).stage(builder, model.inputs[0]).producer


def test_channels_and_groups():
    conv = last("float[N,C,5] x", "float[6,2,1] w", "y = Conv<group=2>(x, w)")
    back = last("float[N,C,5] x", "float[4,3,1] w", "y = ConvTranspose<group=2>(x, w)")
    for node in (conv, back):
        assert layers.get_input_channels_count(node) == 4
        assert layers.get_output_channels_count(node) == 6
        assert layers.get_groups_count(node) == 2
    gemm = last("float[N,4] x", "float[3,4] w", "y = Gemm<transB=1>(x, w)")
    assert (layers.get_input_channels_count(gemm), layers.get_output_channels_count(gemm)) == (4, 3)
    assert (
        layers.get_output_channels_count(last("float[2,4] x", "float[4] w", "y = MatMul(x, w)"))
        is None
    )
    with pytest.raises(ValueError, match="Gemm has no groups"):
        layers.get_groups_count(gemm)


def test_parents_are_found_once():
    nodes = "a = Neg(x) b = Abs(x) c = Transpose(a) d = Add(c, a) y = Sum(d, b, a)"
    node, find = last("float[2] x", "", nodes), layers.get_parents_recursively_except_types
    assert [parent.op for parent in find(node, ("Add", "Transpose"))] == ["Neg", "Abs"]
    assert [parent.op for parent in find(node, (), port=1)] == ["Abs"]


def test_an_output_takes_another_type():
    m, node = quantizer(0, 255)
    assert layers.set_out_data_precision(m, node.output, U8).producer.attrs["to"] == U8
    cast = last("uint8[2] x", "", "y = Cast<to=1>(x)")
    half = layers.set_out_data_precision(m, cast.output, DType.FLOAT16)
    assert (half.dtype, half.producer.operands) == (DType.FLOAT16, cast.operands)
    lossy = last("float[2] x", "", "y = Cast<to=2>(x)")
    assert layers.set_out_data_precision(m, lossy.output, DType.FLOAT).producer.operands == [
        lossy.output
    ]


def test_a_product_on_integers_gives_int32():
    conv = last(
        "float[1,1,5] x, uint8[1,1,5] q, int8[1,1,2] k",
        "float[1,1,2] w",
        "y = Conv<strides=[2]>(x, w)",
    )
    swap, m = layers.set_out_data_precision_for_type_relaxed, Builder(conv.graph)
    sums = swap(m, conv, *conv.graph.inputs[1:])
    assert (sums.producer.op, sums.dtype, sums.shape) == ("ConvInteger", DType.INT32, (1, 1, 2))
    assert swap(m, last("float[2] x", "", "y = Relu(x)"), *conv.graph.inputs[1:]) is None


def test_scalars_zeros_and_rounding():
    equal, mixed = np.full((2, 1), 3, np.int8), np.array([1.0, 2.0])
    assert constants.is_scalar_like(equal)
    assert (constants.to_scalar(equal).shape, constants.to_scalar(equal).dtype) == ((), np.int8)
    assert constants.to_scalar_if_possible(mixed) is mixed
    with pytest.raises(ValueError, match="differ"):
        constants.to_scalar(mixed)
    assert constants.is_zero([1e-33, 0])
    assert not constants.is_zero([1e-31])
    node = last("float x", "float o = {0}, float tiny = {1e-35}", "y = Sum(x, o, tiny)")
    assert [constants.is_zero_const(value) for value in node.operands] == [False, True, False]
    assert constants.round_constant([0.5, 1.5, -200, 200], I8).tolist() == [0, 2, -128, 127]
    fits = constants.check_constant_value_precision
    assert [fits(number, U8) for number in (255, 256, -1, 0.5)] == [True, False, False, False]


@pytest.mark.parametrize(
    ("declared", "nodes", "folds"),
    [
        ("", "y = Transpose<perm=[1,2,0]>(x)", True),
        ("int64[2] k = {1, 3}", "a, y = Split<axis=1>(x, k)", True),
        ("", "a, y = Split<axis=2, num_outputs=2>(x)", True),
        (
            "int64[1] a={3}, int64[1] b={0}, int64[1] k={1}, int64[1] d={-2}",
            "y = Slice(x, a, b, k, d)",
            True,
        ),
        ("int64[1] k = {0}", "y = ReduceMax<keepdims=0>(x, k)", True),
        ("int64[1] k = {1}", "y = ReduceMax(x, k)", False),
        ("int64[1] k = {-3}", "y = Unsqueeze(x, k)", True),
        ("", "y = Flatten(x)", True),
        ("int64[4] k = {0, 4, 2, 3}", "y = Reshape(x, k)", True),
        ("int64[2] k = {-1, 12}", "y = Reshape(x, k)", False),
        ("int64[3] k = {0, 6, 4}", "y = Reshape(x, k)", False),
    ],
)
def test_a_parameter_follows_its_data(declared, nodes, folds):
    model = last("float[N,4,6] x", declared, nodes).graph
    node, scale = model.outputs[0].producer, np.arange(1.0, 5).reshape(1, 4, 1)
    moved = constants.fold_dequantization_constant(scale, node, len(node.outputs) - 1)
    assert (moved is not None) == folds
    if folds:
        proto = to_proto(model)
        proto.graph.output[0].type.tensor_type.ClearField("shape")
        [y] = run(proto, {"x": np.broadcast_to(scale, (2, 4, 6)).astype(np.float32)})
        assert np.array_equal(y, np.broadcast_to(moved, y.shape))


def test_reshape_targets_and_cuts():
    assert constants.update_reshape_values((8, 1, 1, 1), (8, 4, 3, 3), (8, 36)) == (8, 1)
    assert constants.update_reshape_values((1, 4, 1, 1), (8, 4, 3, 3), (8, 36)) is None
    concat = last("float[N,1] a, float[N,2] b", "", "y = Concat<axis=-1>(a, b)")
    parts = constants.split_constants_before_concat(concat, [np.array([1, 2, 3]), np.array(7)])
    assert [[c.tolist() for c in part] for part in parts] == [[1, 7], [[[2, 3]], 7]]


def test_decomposition_in_both_types():
    m, node = quantizer(-1.28, 1.27)
    assert (Limits.of(node).natural_type(), integer_range(I8, 255)) == (I8, (-127, 127))
    for dtype, zero_point in ((I8, 0), (U8, 128)):
        plan = quantizers.create_dequantization_from_fake_quantize(node, dtype)
        q, view = quantizers.decompose_fake_quantize(m, node, dtype)
        assert (q.dtype, view.data, view.zero_point, plan.zero_point) == (
            dtype,
            q,
            zero_point,
            zero_point,
        )
        assert view.scale == np.float32(plan.scale) == np.float32(0.01)
        assert views.check_zero_point(node, dtype)
        assert views.check_zero_point(view)
        assert quantizers.decompose_fake_quantize(m, q.producer, dtype) is None


def test_what_a_quantize_linear_can_say():
    supported = quantizers.is_quantize_supported
    assert supported(quantizer(0, 2.55)[1])
    assert not supported(quantizer(-1, 1)[1])
    assert not views.check_zero_point(quantizer(-1, 1)[1])
    assert not supported(quantizer(1, 3.55)[1])
    assert not supported(quantizer(0, 1, 1000, opset=20)[1])
    assert [supported(quantizer(0, [[1, 2, 3]], opset=n)[1]) for n in (12, 13)] == [False, True]


def test_an_interval_is_aligned_with_its_hull():
    levels = quantizers.calculate_levels((0, 255), (-1.28, 1.27), (0, 0.512))
    assert (levels.zero_point, levels.low, levels.high, levels.count) == (128, 128, 179, 52)
    m, node = quantizer(0, 0.512)
    limits = Limits.of(quantizers.update_fake_quantize(m, node, U8, hull=(-1.28, 1.27)).producer)
    assert limits.levels == 52
    assert limits.arrays == pytest.approx((0, 0.51, 128, 179))


PAIR = """g (float[4,3] x) => (float[4,3] y)
    <float[3] s = {0.01, 0.02, 0.03}, int8[3] z = {1, 0, -5}> { %s }"""


def test_a_placed_fake_quantize_equals_its_pair_after_splitting_and_composing():
    model = replace_output(
        graph(PAIR % "y = Relu(x)"),
        lambda m, node: quantizers.fake_quantize(
            m, node.operands[0], [0.01, 0.02, 0.03], [1, 0, -5], I8, axis=1
        ),
    )
    replace_output(model, lambda m, node: quantizers.decompose_fake_quantize(m, node, U8)[1].output)
    assert ops(model) == "FQ DQ"
    replace_output(
        model, lambda m, node: quantizers.compose_fake_quantize(m, node.operands[0].producer)[0]
    )
    assert ops(model) == "FQ"
    assert quantizers.compose_fake_quantize(Builder(model), model.outputs[0].producer) is None
    assert_computes(model, source(PAIR % "q = Q(x, s, z) y = DQ(q, s, z)"))


@pytest.mark.parametrize(("axis", "block"), [(0, 0), (1, 0), (0, 3), (1, 4)])
def test_folding_in_pieces_equals_quantize_linear_on_ties(axis, block, monkeypatch):
    monkeypatch.setattr(tensor, "CHUNK_BYTES", 48)
    weights = (np.arange(42, dtype=np.float32).reshape(7, 6) - 20) / 8
    shape = {(0, 0): (7,), (1, 0): (6,), (0, 3): (3, 6), (1, 4): (7, 2)}[axis, block]
    size, dims = int(np.prod(shape)), ",".join(map(str, shape))
    scales = ", ".join(str(0.25 * (1 + index % 3)) for index in range(size))
    text = f"""g (float[7,6] x) => (int8[7,6] y)
        <float[{dims}] s = {{{scales}}}, int8[{dims}] z = {{{", ".join(["3"] * size)}}}>
        {{ y = Q<axis={axis}, block_size={block}>(x, s, z) }}"""
    node = node_of(graph(text), "y")
    m, limits = Builder(node.graph), quantizers.limits_of_quantize_linear(node)
    folded = quantizers.fold_fake_quantize(m, limits.stage(m, m.const(weights), to=I8).producer)
    assert np.array_equal(folded.array(), run(source(text), {"x": weights})[0])
    assert quantizers.fold_fake_quantize(m, limits.stage(m, node.operands[0]).producer) is None


def test_channels_of_one_value_survive_decomposition():
    m, _ = quantizer(0, 1)
    low, high = np.array([[-1.27], [0], [0.3]]), np.array([[1.27], [0], [0.3]])
    weights = m.const(Tensor.of([[0.5, -2], [0, 0], [0.3, 0.3]], DType.FLOAT))
    node = Limits(low, high, low, high, 255).stage(m, weights).producer
    expected = [[0.5, -1.27], [0, 0], [0.3, 0.3]]
    assert quantizers.is_quantize_supported(node)
    np.testing.assert_allclose(quantizers.fold_fake_quantize(m, node).array(), expected, 1e-6)
    for dtype in (I8, U8):
        _, view = quantizers.decompose_fake_quantize(m, node, dtype)
        np.testing.assert_allclose(views.fold_dequantization(m, view).array(), expected, 1e-6)


@pytest.mark.parametrize(("high", "fuses"), [(255, True), (510, False), (254, False)])
def test_a_cast_becomes_the_type_if_it_holds_every_level(high, fuses):
    nodes = "a = FQ<levels=256>(x, o, h, o, h) y = Cast<to=2>(a)"
    cast = last("float[2] x", f"double o = {{0}}, double h = {{{high}}}", nodes)
    fused = quantizers.fuse_convert(Builder(cast.graph), cast.operands[0].producer)
    assert (fused is not None and fused.dtype is U8) == fuses


SPELLED = "uint8 k = {3}, float[3,1] s = {1, 2, 4}, float[5,1,1] wide, float[2] other = {1, 2}"


def test_both_spellings_give_one_view():
    nodes = "f = Cast<to=1>(x) z = Cast<to=1>(k) c = Sub(f, z) y = Mul(s, c)"
    mul = last("uint8[1,3,2] x", SPELLED, nodes)
    one = last(
        "uint8[1,3,2] x", "float[3] s = {1, 2, 4}, uint8[3] k = {3, 3, 3}", "y = DQ(x, s, k)"
    )
    for node in (mul, one):
        x = node.graph.inputs[0]
        for view in (views.get_dequantization(node.output), views.get_dequantization_below(x)):
            assert (view.data, view.output, view.axis, view.zero_point) == (x, node.output, 1, 3)
            assert view.scale.tolist() == [[[1], [2], [4]]]
            assert (view.is_low_precision, view.is_shared, view.is_empty) == (True, False, False)
            assert view.is_spelled_out == (node is mul)
            assert views.create_empty_values(view)[0].shape == (1, 3, 1)
            assert views.optimize_subtract(view).dtype == np.uint8
    assert views.normalize_dequantization(mul)[0] is mul.operands[1]
    assert views.normalize_dequantization_shape(np.arange(3.0), 3, axis=-2).shape == (1, 3, 1)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Mul(f, wide)", []),
        ("y = Mul(f, f)", []),
        ("c = Sub(s, f) y = Mul(c, s)", ["Mul"]),
        ("c = Sub(f, other) y = Mul(c, s)", ["Mul"]),
        ("y = Sub(f, s)", ["Cast", "Sub"]),
    ],
)
def test_where_a_view_stops(nodes, expected):
    node = last("uint8[1,3,2] x", SPELLED, f"f = Cast<to=1>(x) {nodes}")
    assert [part.op for part in views.get_dequantization(node.output).nodes] == expected


def test_sharing_and_a_required_cast():
    add = last("float[3,2] x", SPELLED, "a = Mul(x, s) y = Add(a, a)")
    assert views.get_dequantization(add, 1).is_shared
    assert not views.get_dequantization_below(add.graph.inputs[0]).is_empty
    assert views.get_dequantization_below(add.graph.inputs[0], cast_required=True).is_empty


@pytest.mark.parametrize(
    ("scale", "zero_point", "opset", "expected"),
    [
        (0.5, 3, 10, "DQ"),
        ([1, 2, 4], 3, 13, "DQ"),
        ([1, 2, 4], 0, 12, "Cast Mul"),
        (0.5, 2.5, 21, "Cast Sub Mul"),
        (0.5, -1, 21, "Cast Sub Mul"),
        ([1, 2, 4], [[1], [2]], 21, "Cast Sub Mul"),
    ],
)
def test_a_view_is_one_node_where_that_can_say_it(scale, zero_point, opset, expected):
    model = graph("g (uint8[2,3] x) => (float[2,3] y) { y = Cast<to=1>(x) }", opset)
    replace_output(
        model, lambda m, _: views.make_dequantization(m, *model.inputs, scale, zero_point)
    )
    x = np.arange(6, dtype=np.uint8).reshape(2, 3)
    assert ops(model) == expected
    assert np.array_equal(run(to_proto(model), {"x": x})[0], (x - np.array(zero_point)) * scale)


@pytest.mark.parametrize(("data", "protected"), [("w", True), ("q", True), ("i", False)])
def test_views_of_weights_and_quantizers_are_told_from_arithmetic(data, protected):
    nodes = f"q = Q(x, s) f = Cast<to=1>({data}) c = Sub(f, s) y = Mul(c, s)"
    mul = last("float[2] x, uint8[2] i", "uint8[2] w, float s = {2}", nodes)
    assert views.are_quantize_and_dequantize_supported_for_multiply(mul) == protected
    sub = mul.operands[0].producer
    assert views.are_quantize_and_dequantize_supported_for_subtract(sub) == protected
