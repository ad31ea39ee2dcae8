import numpy as np
import pytest
from circle_files import T, check_operator, imported, operator_file, refusal

UNI, BI = "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"
TANH = {"fused_activation_function": 4}
TIME, FEATURES, UNITS = 5, 3, 4


def layer(seed=0, *, peepholes=False, hybrid=False):
    """The 17 inputs from the input gate's weights to the projection's bias."""
    rng = np.random.default_rng(seed)

    def weights(*shape):
        if hybrid:
            return T(shape, "int8", data=rng.integers(-127, 128, shape), scale=1 / 200)
        return rng.uniform(-1, 1, shape).astype(np.float32)

    return [
        *(weights(UNITS, FEATURES) for _ in range(4)),
        *(weights(UNITS, UNITS) for _ in range(4)),
        *(weights(UNITS) if peepholes else None for _ in range(3)),
        *(rng.uniform(-1, 1, UNITS).astype(np.float32) for _ in range(4)),
        None,
        None,
    ]


def states(batch=2):
    return [T((batch, UNITS), variable=True) for _ in range(2)]


def sequence(width, batch=2, time_major=False):
    return T((TIME, batch, width) if time_major else (batch, TIME, width))


def one_way(time_major=False, **kinds):
    inputs = [sequence(FEATURES, 2, time_major), *layer(**kinds), *states()]
    return inputs, [sequence(UNITS, 2, time_major)]


def both_ways(batch, time_major, merged):
    inputs = [sequence(FEATURES, batch, time_major), *layer(1), *layer(2, peepholes=True)]
    inputs += [*states(batch), *states(batch), *[None] * 9]
    widths = [2 * UNITS] if merged else [UNITS, UNITS]
    return inputs, [sequence(width, batch, time_major) for width in widths]


@pytest.mark.parametrize("clip", [0.0, 0.3])
@pytest.mark.parametrize(("time_major", "peepholes"), [(False, False), (True, True)])
def test_states_last_between_calls(clip, time_major, peepholes):
    options = {**TANH, "cell_clip": clip, "time_major": time_major}
    check_operator(UNI, *one_way(time_major, peepholes=peepholes), options, calls=3)


@pytest.mark.parametrize(("clip", "op"), [(0.0, "LSTM"), (10.0, "Scan")])
def test_only_a_clipped_cell_needs_a_scan(clip, op):
    model = imported(operator_file(UNI, *one_way(), {**TANH, "cell_clip": clip}))
    assert {node.op for node in model.nodes()} & {"LSTM", "Scan"} == {op}


def test_cell_clip_bounds_the_state_and_not_the_gates():
    inputs, outputs = one_way()
    inputs[12:16] = [np.full(UNITS, 50, np.float32) for _ in range(4)]
    [y] = check_operator(UNI, inputs, outputs, {**TANH, "cell_clip": 1.5})
    np.testing.assert_allclose(y[0, :, 0], np.tanh([1, 1.5, 1.5, 1.5, 1.5]), rtol=1e-5)


def test_hybrid_weights_and_empty_layer_norm_inputs():
    inputs, outputs = one_way(hybrid=True, peepholes=True)
    check_operator(UNI, [*inputs, *[None] * 4], outputs, TANH, calls=2, atol=0.02)


@pytest.mark.parametrize("clip", [0.0, 0.3])
def test_the_length_may_be_dynamic(clip):
    inputs, _ = one_way()
    inputs[0] = T((2, 1, FEATURES), signature=(2, None, FEATURES))
    output = T((2, 1, UNITS), signature=(2, None, UNITS))
    feeds = [np.random.default_rng(0).normal(size=(2, 7, FEATURES))]
    check_operator(UNI, inputs, [output], {**TANH, "cell_clip": clip}, feeds=feeds)


@pytest.mark.parametrize("clip", [0.0, 0.3])
@pytest.mark.parametrize(
    ("batch", "time_major", "merged"), [(2, False, False), (2, True, True), (1, False, True)]
)
def test_the_second_layer_runs_backwards(clip, batch, time_major, merged):
    options = {**TANH, "cell_clip": clip, "time_major": time_major, "merge_outputs": merged}
    check_operator(BI, *both_ways(batch, time_major, merged), options, calls=2)


@pytest.mark.parametrize(
    ("slot", "tensor", "reason"),
    [
        (0, T((2, TIME, FEATURES), "int8", scale=0.1), "quantized activations"),
        (1, None, "CIFG"),
        (2, T((UNITS, 7)), "is [4,7]; it must be [4,3]"),
        (2, T((UNITS, FEATURES), "int32"), "must be float or quantized"),
        (2, T((UNITS, FEATURES), "uint8", scale=0.1), "uint8 weights"),
        (6, None, "input 6 (a gate's recurrent weights) is absent"),
        (9, T((UNITS,)), "input 10 (a peephole) is absent"),
        (16, T((UNITS, UNITS)), "projection"),
        (18, T((2, UNITS)), "must be a variable"),
        (19, T((3, UNITS), variable=True), "it must be [2,4]"),
        (21, T((UNITS,)), "layer normalization"),
    ],
)
def test_refused_inputs(slot, tensor, reason):
    inputs, outputs = one_way()
    inputs += [None] * 4
    inputs[slot] = tensor
    assert reason in refusal(UNI, inputs, outputs, TANH)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"fused_activation_function": 1}, "must be TANH"),
        ({"diagonal_recurrent_tensors": True}, "diagonal"),
        ({"cell_clip": -1.0}, "at least 0"),
    ],
)
def test_refused_options(options, reason):
    assert reason in refusal(UNI, *one_way(), TANH | options)


def test_refused_input_counts():
    inputs, outputs = one_way()
    assert "20 or 24" in refusal(UNI, inputs[:18], outputs, TANH)
    assert "must have 48" in refusal(BI, inputs, outputs, TANH)


def test_refused_bidirectional_forms():
    options = {**TANH, "time_major": False, "merge_outputs": True}
    assert "batch of 1" in refusal(BI, *both_ways(2, False, True), options)
    inputs, outputs = both_ways(1, False, True)
    inputs[39] = sequence(FEATURES, 1)
    assert "auxiliary" in refusal(BI, inputs, outputs, options)
