import numpy as np
import pytest

from graphmill.passes.low_precision.saturation import can_saturate, pair_peaks
from graphmill.runtime.session import open_session
from graphmill.testing import parse_model, parse_proto


def node_of(call):
    return parse_model(f"g (float[] x, float[] w) => (float[] y) {{ y = {call}(x, w) }}").nodes()[0]


def weights_with(shape, *places, number=65):
    weights = np.zeros(shape, np.int8)
    for place in places:
        weights[place] = number
    return weights


@pytest.mark.parametrize(
    ("call", "shape", "pair", "apart"),
    [
        ("MatMul", (4, 2), [(2, 1), (3, 1)], [(1, 1), (2, 1)]),
        ("MatMul", (2, 3, 2), [(1, 0, 1), (1, 1, 1)], [(0, 2, 1), (1, 0, 1)]),
        ("MatMul", (4,), [0, 1], [1, 2]),
        ("Gemm", (4, 2), [(0, 0), (1, 0)], [(0, 0), (0, 1)]),
        ("Gemm<transB = 1>", (4, 2), [(0, 0), (0, 1)], [(0, 0), (1, 0)]),
        ("Conv", (2, 2, 2), [(1, 0, 1), (1, 1, 1)], [(1, 0, 0), (1, 0, 1)]),
        ("Conv", (2, 3, 2), [(1, 2, 0), (1, 0, 1)], [(1, 0, 1), (1, 1, 1)]),
    ],
)
def test_only_neighbours_in_the_sum_count(call, shape, pair, apart):
    node = node_of(call)
    assert can_saturate(node, weights_with(shape, *pair))
    assert can_saturate(node, weights_with(shape, *pair, number=-65))
    assert not can_saturate(node, weights_with(shape, *pair, number=-64))
    assert not can_saturate(node, weights_with(shape, *apart, number=127))


def test_unsigned_and_depthwise_weights_are_safe():
    assert not can_saturate(node_of("MatMul"), np.full((2, 2), 255, np.uint8))
    assert not can_saturate(node_of("Conv<group = 2>"), np.full((2, 1, 3), 127, np.int8))
    assert can_saturate(node_of("Conv<group = 2>"), np.full((4, 1, 3), 127, np.int8))


def test_peaks_of_floats():
    assert pair_peaks(np.array([[0.5, -2, 9], [1, 1, 9]])).tolist() == [1.5, 2]
    assert pair_peaks(np.ones((2, 1))).tolist() == [0, 0]


def test_the_kernel_is_exact_at_the_bound():
    model = parse_proto("""g (uint8[2,4] x) => (int32[2,2] y)
        <int8[4,2] w = {127, -64, 1, -64, 64, 127, 64, -128}> { y = MatMulInteger(x, w) }""")
    session = open_session(model.SerializeToString(), optimize=True)
    y = session.run({"x": np.full((2, 4), 255, np.uint8)})["y"]
    assert y[0].tolist() == [255 * 256, 255 * -129]
