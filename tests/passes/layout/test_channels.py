import numpy as np
import pytest
from graph_text import Frame
from plain_runs import run_plainly
from single_pass import operators, run_pass

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import PassRefused
from graphmill.passes.layout.channels import ReverseInputChannelsFusion, channel_order_into_conv
from graphmill.testing import parse_model, parse_proto

CONSTANTS = (
    "float[2,3,1,1] w, float[2,3,1,1] v, float[3,1,1] mean, float[3] scale, float[3,1,1,1] each,"
    " int64[3] bgr = {2, 1, 0}, int64[3] gbr = {1, -1, 0}, int64[3] grey = {0, 0, 0},"
    " int64[1] back = {-1}, int64[1] far = {-9}, int64[1] one = {1},"
    " int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}"
)


def frame(x="float[N,3,4,5] x", rule=ReverseInputChannelsFusion, **options):
    return Frame(rule, f"({x}) => (float[?,?,?,?] y)", CONSTANTS, **options)


@pytest.mark.parametrize(
    "permute",
    [
        "a = Gather<axis=1>(x, bgr)",
        "a = Gather<axis=-3>(x, gbr)",
        "a = Slice(x, back, far, one, back)",
        "r, g, l = Split<axis=1, num_outputs=3>(x) a = Concat<axis=1>(g, l, r)",
    ],
)
def test_a_permutation_moves_into_the_weights(permute):
    rest = "b = Sub({}, mean) c = Pad(b, pads) d = Conv(c, w) e = Conv(c, v) y = Add(d, e)"
    frame().rewrites(f"{permute} {rest.format('a')}", rest.format("x"))


def test_it_follows_the_channels_through_a_transpose():
    rest = "b = Cast<to=1>({}) c = Mul(b, scale) d = Transpose<perm=[0,3,1,2]>(c) y = Conv(d, w)"
    frame("uint8[N,4,5,3] x", channel_order_into_conv).rewrites(
        f"a = Gather<axis=3>(x, gbr) {rest.format('a')}", rest.format("x")
    )


@pytest.mark.parametrize(
    ("nodes", "because"),
    [
        ("a = Gather<axis=1>(x, grey) y = Conv(a, w)", "not a permutation of channels"),
        ("a = Gather<axis=1>(x, bgr) y = Relu(a)", "a path does not end in a Conv"),
        ("a = Gather<axis=1>(x, bgr) y = Conv<group=3>(a, each)", "a path does not end in a Conv"),
        (
            "a = Gather<axis=1>(x, bgr) b = Add(a, x) y = Conv(b, w)",
            "an operand for each channel is not a constant",
        ),
    ],
)
def test_near_misses(nodes, because):
    frame().keeps(nodes, because)


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [("b = Sub(x, mean) y = Conv(b, w)", ["Sub", "Conv"]), ("y = Relu(x)", ["Gather", "Relu"])],
)
def test_a_named_input_takes_its_channels_in_reverse(nodes, ops):
    source = parse_proto(frame().text(nodes))
    model = from_proto(source)
    run_pass(ReverseInputChannelsFusion, model, inputs=("x",))
    assert operators(model) == ops
    x = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    fed = ReverseInputChannelsFusion(inputs=("x",)).relation().feed({"x": x}, {})
    np.testing.assert_array_equal(fed["x"], x[:, ::-1])
    np.testing.assert_allclose(
        run_plainly(to_proto(model), fed), run_plainly(source, {"x": x}), atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"inputs": ("z",)}, "is not an input"), ({"inputs": ("x",), "axis": -1}, "set axis")],
)
def test_wrong_inputs_are_refused(options, message):
    with pytest.raises(PassRefused, match=message):
        run_pass(ReverseInputChannelsFusion, parse_model(frame().text("y = Conv(x, w)")), **options)


@pytest.mark.parametrize("operands", ["c, a", "a, c"])
def test_a_permutation_that_meets_its_own_conv_stays(operands):
    Frame(
        channel_order_into_conv,
        "(float[N,3,4,5] x) => (float[?,?,?,?] y)",
        f"{CONSTANTS}, float[3,3,1,1] square",
    ).keeps(
        f"a = Gather<axis=1>(x, gbr) c = Conv(a, square) b = Mul({operands}) y = Conv(b, w)",
        "an operand for each channel is not a constant",
    )
