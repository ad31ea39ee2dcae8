import numpy as np
import pytest
from circle_files import T, check_operator, refusal

BATCH, FEATURES, FILTERS, MEMORY = 2, 3, 6, 4


def svdf(rank=2, memory=MEMORY):
    rng = np.random.default_rng(0)
    shapes = (FILTERS, FEATURES), (FILTERS, memory), (FILTERS // rank,)
    weights = [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
    state = T((BATCH, FILTERS * memory), variable=True)
    return [T((BATCH, FEATURES)), *weights, state], [T((BATCH, FILTERS // rank))]


@pytest.mark.parametrize(("rank", "memory", "activation"), [(1, 4, 0), (2, 4, 4), (3, 1, 1)])
def test_memory_slides_from_call_to_call(rank, memory, activation):
    options = {"rank": rank, "fused_activation_function": activation}
    check_operator("SVDF", *svdf(rank, memory), options, calls=6)


def test_the_bias_may_be_absent_or_left_out():
    inputs, outputs = svdf()
    inputs[3] = None
    [absent] = check_operator("SVDF", inputs, outputs, {"rank": 2})
    del inputs[3]
    check_operator("SVDF", inputs, outputs, {"rank": 2}, expected=lambda x: absent)


def test_hybrid_weights():
    inputs, outputs = svdf()
    inputs[1:3] = [T(w.shape, "int8", data=np.round(w * 127), scale=1 / 127) for w in inputs[1:3]]
    check_operator("SVDF", inputs, outputs, {"rank": 2}, calls=5, atol=0.05)


@pytest.mark.parametrize(
    ("slot", "tensor", "reason"),
    [
        (0, T((BATCH, FEATURES), "int8", scale=0.1), "quantized activations"),
        (1, T((FILTERS, 5)), "it must be [6,3]"),
        (1, T((FILTERS, FEATURES), "uint8", scale=0.1), "uint8 weights"),
        (2, T((FILTERS,)), "matrix of a fixed size"),
        (3, T((FILTERS,)), "it must be [3]"),
        (4, T((BATCH, 5), variable=True), "it must be [2,24]"),
        (4, T((BATCH, 24)), "must be a variable"),
        (4, None, "input 4 (the state) is absent"),
    ],
)
def test_refused_inputs(slot, tensor, reason):
    inputs, outputs = svdf()
    inputs[slot] = tensor
    assert reason in refusal("SVDF", inputs, outputs, {"rank": 2})


def test_refused_options():
    assert "divide the 6 filters" in refusal("SVDF", *svdf(), {"rank": 4})
    assert "rank is 0" in refusal("SVDF", *svdf())
    assert "activation" in refusal("SVDF", *svdf(), {"rank": 2, "fused_activation_function": 5})
