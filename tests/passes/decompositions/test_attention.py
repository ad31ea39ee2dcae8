import numpy as np
import pytest
from attention_text import LOWEST, normal, operators_after
from graph_text import Frame

from graphmill.passes import LowerOpset
from graphmill.passes.decompositions.attention import decompose_attention

KEEP = np.array([[1, 0, 1, 1, 0], [0] * 5, [1] * 5], bool)
BIAS = np.array([[0, 1, -np.inf, 2, LOWEST], [LOWEST] * 5, [-np.inf] * 5], np.float32)
HEADS = "q_num_heads = 4, kv_num_heads = 2"


def model(node, sample, ranks, static=False):
    """Only the last axis of each input is fixed, unless all are."""

    def declared(name, array):
        sizes = [str(n) if static else "?" for n in array.shape[:-1]] + [str(array.shape[-1])]
        return f"{array.dtype.name.replace('32', '')}[{','.join(sizes)}] {name}"

    inputs = ", ".join(declared(name, array) for name, array in sample.items())
    names = [name.strip() for name in node.partition("=")[0].split(",")]
    outputs = ", ".join(
        f"float[{','.join('?' * n)}] {y}" for y, n in zip(names, ranks, strict=True)
    )
    return f"g ({inputs}) => ({outputs}) {{ {node} }}"


def assert_decomposes(node, sample, ranks, opset=23):
    left = operators_after([decompose_attention], model(node, sample, ranks), [sample], opset)
    assert not left["Attention"] + left["RotaryEmbedding"]


@pytest.mark.parametrize("mask", [KEEP, BIAS])
@pytest.mark.parametrize("attributes", ["scale = 0.3", "is_causal = 1", "softcap = 0.5"])
def test_masked_rows_stay_zero(mask, attributes):
    sample = normal(q=(2, 4, 3, 4), k=(2, 2, 5, 4), v=(2, 2, 5, 6)) | {"m": mask}
    assert_decomposes(f"y = Attention<{attributes}>(q, k, v, m)", sample, [4])


CACHED = normal(q=(2, 3, 16), k=(2, 3, 8), v=(2, 3, 8), a=(2, 2, 2, 4), b=(2, 2, 2, 4)) | {
    "m": KEEP
}


@pytest.mark.parametrize("mode", range(4))
def test_three_axes_a_cache_and_every_output(mode):
    attributes = f"{HEADS}, is_causal = 1, softcap = 2.0, qk_matmul_output_mode = {mode}"
    node = f"y, pk, pv, s = Attention<{attributes}>(q, k, v, m, a, b)"
    assert_decomposes(node, CACHED, [3, 4, 4, 4])


@pytest.mark.parametrize("causal", [0, 1])
def test_counts_of_keys_that_are_no_padding(causal):
    sample = normal(q=(2, 2, 3, 4), k=(2, 2, 5, 4)) | {"n": np.array([2, 5])}
    node = f'y = Attention<is_causal = {causal}>(q, k, k, "", "", "", n)'
    assert_decomposes(node, sample, [4], opset=24)


def test_a_window():
    node = "y = Attention<left_window_size = 1, right_window_size = 2>(q, q, q)"
    assert_decomposes(node, normal(q=(1, 2, 6, 4)), [4], opset=25)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotations(interleaved):
    whole = normal(x=(2, 2, 3, 6), c=(2, 3, 3), s=(2, 3, 3))
    assert_decomposes(f"y = RotaryEmbedding<interleaved = {interleaved}>(x, c, s)", whole, [4])
    part = normal(x=(2, 3, 12), c=(5, 2), s=(5, 2)) | {"i": np.array([[0, 1, 4], [3, 3, 2]])}
    attributes = f"interleaved = {interleaved}, num_heads = 2, rotary_embedding_dim = 4"
    assert_decomposes(f"y = RotaryEmbedding<{attributes}>(x, c, s, i)", part, [3])


@pytest.mark.parametrize(("target", "static"), [(11, False), (9, True)])
def test_lowering_takes_the_result_to_old_opsets(target, static):
    node = f"y, pk, pv = Attention<{HEADS}, is_causal = 1>(q, k, v, m, a, b)"
    text = model(node, CACHED, [3, 4, 4], static)
    left = operators_after([LowerOpset], text, [CACHED], opset=target)
    assert left["Softmax"] == 1


def test_sizes_that_must_be_known():
    signature = "(float[1,1,2,D] x, float[1,2,2] t, int64[?] shape) => (float[?,?,?,?] y)"
    sample = normal(x=(1, 1, 2, 4), t=(1, 2, 2)) | {"shape": np.array([1, 1, 2, 4])}
    frame = Frame(decompose_attention, signature, opset=23, samples=[sample])
    frame.keeps("y = RotaryEmbedding(x, t, t)", "the width of a head is not static")
    frame.keeps("r = Reshape(x, shape)  y = Attention(r, r, r)", "rank is unknown")
