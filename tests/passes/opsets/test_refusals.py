"""What has no equal form at an opset is refused, with its reason."""

import pytest
from opset_conversions import ROI, converted, model, scales

from graphmill.passes import PassRefused

BATCHNORM = "BatchNormalization<spatial = 0>(x, s, s, s, s)"
WINDOW = "MaxPool<kernel_shape = [1, 2], strides = [3, 2], pads = [0, 0, 0, 0], ceil_mode = 1>"
MASK = "float[1,3] m"
SCAN_BODY = "body = b (float[N,4,H] a) => (float[N,4,H] o) { o = Abs(a) }"
THEN = "then_branch = a () => (float[1] p) { p = Abs(u) }"
ELSE = "else_branch = b () => (float[2] q) { q = Abs(v) }"
REFUSALS = [
    ("steps need opset 10", 10, 9, "y = Slice(x, a, a, a, a)", "int64[1] a = {2}"),
    ("training mode", 12, 11, "y = Dropout(x, , t)", "bool t = {1}"),
    ("its mask is used", 11, 12, "d, m = Dropout(x)  y = Where(m, d, x)", ""),
    ("statistics are not per channel", 8, 9, f"y = {BATCHNORM}", "float[4,5,6] s"),
    ("broadcasting needs opset 8", 8, 7, "y = Max(x, c)", "float c"),
    ("shrinking needs opset 10", 10, 9, "y = Resize(x, s)", scales(0.5, 1)),
    ("its modes need opset 11", 13, 10, 'y = Resize<mode = "linear">(x, , s)', scales(2, 2)),
    ("sizes need opset 11", 13, 10, "y = Resize(x, , , n)", "int64[4] n = {2, 4, 3, 9}"),
    ("antialias needs opset 18", 18, 17, "y = Resize<antialias = 1>(x, , s)", scales(2, 2)),
    (
        "keep_aspect_ratio_policy needs opset 18",
        18,
        17,
        'y = Resize<keep_aspect_ratio_policy = "not_larger">(x, , , n)',
        "int64[4] n = {2, 4, 3, 9}",
    ),
    (
        "half_pixel_symmetric needs opset 19",
        19,
        18,
        'y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, , s)',
        scales(2, 2),
    ),
    (
        "tf_half_pixel_for_nn ends with opset 12",
        12,
        13,
        'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, s, s)',
        scales(2, 2),
    ),
    ("half_pixel needs opset 16", 16, 15, "y = RoiAlign(x, r, b)", ROI),
    (
        "wrapping needs opset 19",
        19,
        18,
        'y = Pad<mode = "wrap">(x, p)',
        "int64[8] p = {0, 0, 0, 1, 0, 0, 0, 1}",
    ),
    (
        "this reduction needs opset 18",
        18,
        17,
        'y = ScatterND<reduction = "max">(x, i, x)',
        "int64[2,1] i = {0, 1}",
    ),
    (
        "a rank other than 4 needs opset 20",
        20,
        19,
        "u = Unsqueeze(x, a)  g = GridSample(u, u)  y = Squeeze(g, a)",
        "int64[1] a = {1}",
    ),
    ("floats without fmod need opset 28", 28, 27, "y = Mod(x, x)", ""),
    ("the rank is unknown", 11, 10, "s = Squeeze(x)  y = Concat<axis = -1>(s, s)", ""),
    (
        "float indices may be negative",
        11,
        10,
        "m = ReduceMax<axes = [0], keepdims = 0>(x)  y = OneHot(m, d, v)",
        "float d = {3}, float[2] v",
    ),
    ("the type of the indices is unknown", 11, 10, "i = Unknown(x)  y = Gather(x, i)", ""),
    ("ONNX does not define it", 11, 12, "y = Unknown(x)", ""),
    (
        "negative axes need opset 11",
        11,
        10,
        f"y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], {SCAN_BODY}>(x)",
        "",
    ),
    (
        "branches of different shapes need opset 11",
        11,
        10,
        f"y = If<{THEN}, {ELSE}>(c)",
        "bool c = {1}, float[1] u, float[2] v",
    ),
    ("its last window starts in the padding", 22, 21, f"y = {WINDOW}(k)", "float[2,4,6,5] k"),
    (
        "its mask is shorter than its keys",
        23,
        24,
        "y = Attention(k, k, k, m)",
        f"float[1,1,4,2] k, {MASK}",
    ),
    (
        "its masked scores would change",
        24,
        25,
        "a, , , y = Attention<is_causal = 1, qk_matmul_output_mode = 2>(x, x, x)",
        "",
    ),
    (
        "a scale for each axis needs opset 13",
        13,
        12,
        "q = QuantizeLinear(x, s)  y = Cast<to = 1>(q)",
        "float[4] s",
    ),
    (
        "y_scale must be constant",
        21,
        20,
        "s = Abs(c)  q = QuantizeLinear<output_dtype = 3>(x, s)  y = Cast<to = 1>(q)",
        "float c",
    ),
    (
        "the size of the blocked axis is unknown",
        21,
        20,
        "q = Cast<to = 3>(x)  y = DequantizeLinear<axis = 3, block_size = 2>(q, s)",
        "float[2,4,5,3] s",
    ),
    (
        "only integers with a float32 scale can be written out",
        21,
        20,
        "q = Cast<to = 17>(x)  y = DequantizeLinear<block_size = 4>(q, s)",
        "float[2,1,5,6] s",
    ),
    ("its change in opset 7 is not known", 6, 7, "y = Add(x, x)", ""),
    ("Swish .*the highest opset that works is 24", 24, 25, "y = Swish(x)", ""),
    ("Bernoulli .*the highest opset that works is 21", 21, 22, "y = Bernoulli(x)", ""),
    ("HardSigmoid ", 18, 17, "d = Cast<to = 11>(x)  h = HardSigmoid(d)  y = Cast<to = 1>(h)", ""),
    ("a bound is NaN", 11, 10, "y = Clip(x, low)", "float low = {nan}"),
    ("Bernoulli ", 21, 22, "d = Bernoulli<dtype = 11>(x)  y = Cast<to = 1>(d)", ""),
]


@pytest.mark.parametrize(("reason", "source", "target", "nodes", "constants"), REFUSALS)
def test_what_has_no_equal_form_is_refused(reason, source, target, nodes, constants):
    with pytest.raises(PassRefused, match=reason):
        converted(model(source, nodes, constants), target)


def test_training_graphs_are_refused():
    proto = model(13, "y = Abs(x)")
    proto.training_info.add().algorithm.name = "step"
    with pytest.raises(PassRefused, match="training graphs"):
        converted(proto, 14)
