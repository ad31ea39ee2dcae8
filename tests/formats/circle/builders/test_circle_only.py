import numpy as np
import pytest
from circle_files import T, check_operator, imported, operator_file, refusal


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def check(name, inputs, output, options, expected):
    check_operator(name, inputs, [T(output)], options, expected=expected, circle=True)


def warnings_of(name, inputs, output):
    warnings = []
    imported(operator_file(name, inputs, [T(output)], circle=True), warnings=warnings)
    return " ".join(warnings)


@pytest.mark.parametrize(
    ("shape", "axes", "channels"), [((2, 4, 5, 3), (1, 2), (3,)), ((2, 3, 5), (2,), (3, 1))]
)
def test_instance_norm_finds_the_channels_by_rank(shape, axes, channels):
    gamma, beta = weights(*channels), weights(1)

    def expected(x):
        centred = x - x.mean(axes, keepdims=True)
        return np.maximum(gamma * centred / np.sqrt(x.var(axes, keepdims=True) + 0.5) + beta, 0)

    options = {"epsilon": 0.5, "fused_activation_function": 1}
    check("INSTANCE_NORM", [T(shape), gamma.ravel(), beta], shape, options, expected)


def test_instance_norm_has_no_default_epsilon():
    inputs = [T((1, 1, 2)), np.ones(1, np.float32), np.zeros(1, np.float32)]
    checks = {"feeds": [[[[-1e-3, 1e-3]]]], "expected": np.sign, "circle": True}
    check_operator("INSTANCE_NORM", inputs, [T((1, 1, 2))], **checks)


@pytest.mark.parametrize(("shape", "size"), [((2, 3, 4, 5), 5), ((2, 3, 4), 1), ((4,), 4)])
def test_rms_norm_is_over_the_last_axis(shape, size):
    gamma = weights(size)

    def expected(x):
        return gamma * x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25)

    check("RMS_NORM", [T(shape), gamma], shape, {"epsilon": 0.25}, expected)


@pytest.mark.parametrize("rows", [1, 3])
def test_rope_takes_the_sines_first(rows):
    shape, sin, cos = (1, 2, 3, 4), weights(1, 1, rows, 4), weights(1, 1, rows, 4, seed=1)

    def expected(x):
        return x * cos + np.concatenate([-x[..., 2:], x[..., :2]], -1) * sin

    check("ROPE", [T(shape), sin, cos], shape, None, expected)
    assert ("several rows" in warnings_of("ROPE", [T(shape), sin, cos], shape)) == (rows > 1)


def gru(features=2):
    w, r = weights(9, features, seed=1), weights(9, 3)
    return [T((4, 1, features)), w, weights(9, seed=1), r, weights(9), weights(1, 3)]


@pytest.mark.parametrize(
    ("features", "swapped", "biased"), [(2, False, True), (2, True, True), (3, False, False)]
)
def test_gru_tells_its_weights_apart_by_width(features, swapped, biased):
    x, w, bw, r, br, first = gru(features)

    def expected(x):
        h = first
        for step in x:
            a, b = np.split(step @ w.T + bw * biased, 3, 1), np.split(h @ r.T + br, 3, 1)
            z, reset = (1 / (1 + np.exp(-a[i] - b[i])) for i in (0, 1))
            h = z * h + (1 - z) * np.tanh(a[2] + reset * b[2])
        return h[None]

    given = [w, bw if biased else None]
    inputs = [x, r, br, *given, first] if swapped else [x, *given, r, br, first]
    check("GRU", inputs, (1, 1, 3), {"time_major": False}, expected)
    assert ("ambiguous" in warnings_of("GRU", inputs, (1, 1, 3))) == (features == 3)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "reason"),
    [
        ("INSTANCE_NORM", [T((2, 3)), T((3,)), T((3,))], None, "3 or 4"),
        ("INSTANCE_NORM", [T((1, 3, 5)), T((5,)), T((3,))], None, "must have 1 or 3"),
        ("RMS_NORM", [T((2, 3)), T((2,))], None, "must have 1 or 3"),
        ("RMS_NORM", [T((2, 3), "int32"), T((3,))], None, "float or quantized"),
        ("ROPE", [T((1, 1, 1, 4)), T((4,)), T((4,))], {"mode": 1}, "GPT_J"),
        ("ROPE", [T((1, 1, 1, 3)), T((3,)), T((3,))], None, "even"),
        ("ROPE", [T((1, 1, 1, 4)), T((2,)), T((4,))], None, "(the sines) is [2]"),
        ("GRU", gru(), {"return_sequences": True}, "return_sequences"),
        ("GRU", gru(), {"fused_activation_function": 1}, "NONE or TANH"),
        ("GRU", [T((4, 2, 2)), *gru()[1:]], None, "batch"),
        ("GRU", [T((4, 1, 5)), *gru()[1:]], None, "it must be [9,5]"),
        ("GRU", gru(), None, "must hold 3 elements"),
    ],
)
def test_refusals(name, inputs, options, reason):
    assert reason in refusal(name, inputs, [T((4,))], options, circle=True)
