import numpy as np
import onnxruntime
import pytest

from graphmill.ir.sizing import Sizing
from graphmill.testing import parse_model, parse_proto

HEAD = """g (float[1,1,N] x, float[M] z) => (float[?,?,?] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] five = {5}, float[3] k = {1, 1, 1.7},
     float[1,1,1] w> {"""


@pytest.mark.parametrize(
    ("call", "nodes", "sizes"),
    [
        ("min", "y = Slice(x, zero, five, two)", [(3, 1), (9, 1)]),
        ("max", "y = Slice(x, five, big, two)", [(3, 1), (9, 1)]),
        ("broadcast", "y = Add(x, z)", [(1, 4), (4, 1), (0, 1), (3, 3)]),
        ("floordiv", "y = Conv<strides = [3]>(x, w)", [(6, 1), (7, 1)]),
        (
            "slice",
            "m = Shape(z)  s = Sub(m, five)  y = Slice(x, s, five, two)",
            [(9, 7), (6, 2), (3, 9)],
        ),
        ("windows", "y = MaxPool<kernel_shape = [4], strides = [3]>(x)", [(3, 1), (11, 1)]),
        ("scale", 'y = Resize(x, "", k)', [(10, 1), (13, 1)]),
    ],
)
def test_each_call_gives_the_size_of_a_real_run(call, nodes, sizes):
    text = HEAD.replace("<", f"<int64[1] big = {{{2**63 - 1}}}, ") + nodes + "}"
    model = parse_model(text)
    session = onnxruntime.InferenceSession(parse_proto(text).SerializeToString())
    assert f"{call}(" in str(model.outputs[0].shape)
    for n, m in sizes:
        [y] = session.run(None, {"x": np.ones((1, 1, n), "f"), "z": np.ones(m, "f")})
        assert Sizing(model, {"N": n, "M": m}).nbytes(model.outputs[0]) == y.nbytes


def test_a_size_that_no_run_has_is_unknown():
    model = parse_model("g (float[1,1,N] x) => (y) <float[1,1,5] w> { y = Conv(x, w) }")
    assert Sizing(model).nbytes(model.outputs[0]) is None
    assert Sizing(model, {"N": 6}).nbytes(model.outputs[0]) == 8


def test_packed_elements_round_up_to_a_byte():
    model = parse_model("g (float[3] x) => (y) { y = Cast<to = 22>(x) }", opset=21)
    assert Sizing(model).nbytes(model.outputs[0]) == 2


def test_sizes_of_one_name_may_differ_in_a_sample():
    model = parse_model("g (float[N] a, float[N] b) => (y) { y = Concat<axis = 0>(a, b) }")
    sizing = Sizing(model, shapes={"a": (2,), "b": (3,)})
    assert (sizing.assumed, sizing.nbytes(model.outputs[0])) == ({"N": 2, "b[0]": 3}, 20)
