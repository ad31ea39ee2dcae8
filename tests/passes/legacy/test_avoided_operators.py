import numpy as np
import pytest
from older_runtimes import BLOCK, CALLER, ENCODER, built, written_ops

from graphmill.ir import ModelError
from graphmill.planning.errors import UsageError

BRANCHES = """g (float[4] x, bool c) => (float[4] y, float[4] same) {
    same = Identity(x)
    y = If(c) <then_branch = a () => (float[4] t) { n = Gelu(x)  t = Identity(n) },
               else_branch = b () => (float[4] e) { e = Constant<value = float[4] {1,2,3,4}>() }>
}"""


def without(text, ops, **options):
    model, result = built(text, avoid_ops=ops, **options)
    assert not written_ops(model) & set(ops.split(","))
    return result


def test_avoided_operators_are_neither_made_nor_left():  # By avoid-ops.
    assert "it would add an avoided operator" in str(without(BLOCK, "Gemm,Gelu").rules)
    without(ENCODER, "Split,LayerNormalization")


def test_refusals_name_the_cause():
    with pytest.raises(ModelError, match="no other form of the Erf in it"):
        built(BLOCK, avoid_ops="Gelu,Erf")
    with pytest.raises(UsageError, match='did you mean "Gelu"'):
        built(BLOCK, avoid_ops="Gelu2")
    text = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis = 1>(x) }"
    with pytest.raises(ModelError, match=r"Transpose .* comes from convert-softmax"):
        built(text, avoid_ops="Transpose", max_ir_version=6)


@pytest.mark.parametrize("passes", [None, "validate"])
@pytest.mark.parametrize("text", [BRANCHES, CALLER], ids=["bodies", "functions"])
def test_bodies_and_functions_are_covered(text, passes):
    without(text, "Gelu,Identity,Constant", passes=passes)


def test_a_copy_takes_an_operator_that_is_allowed():
    text = "g (float[4] x) => (float[4] y) { y = Identity(x) }"
    without(text, "Identity,Cast")
    with pytest.raises(ModelError, match="cannot avoid Identity"):
        built(text, avoid_ops="Identity,Cast,Concat")


def test_unrolling_adds_none():
    text = """g (float[2,4] x) => (float[2,4] y) { y = Scan(x) <num_scan_inputs = 1,
        body = b (float[4] row) => (float[4] out) { out = Relu(row) }> }"""
    assert "Gather" in written_ops(built(text, passes="unroll-tensor-iterator")[0])
    without(text, "Gather", passes="unroll-tensor-iterator")


def test_sinking_adds_none():
    text = """g (float[2,3,4] x, float[3] b) => (float[2,3,4] y) {
        t = Transpose<perm = [0,2,1]>(x)  s = Add(t, b)  y = Transpose<perm = [0,2,1]>(s) }"""
    assert "Unsqueeze" in written_ops(built(text)[0])
    without(text, "Unsqueeze")


def test_shape_folding_adds_none():
    text = "g (float[N,M] x) => (int64[2] y) { r = Relu(x)  t = Transpose(r)  y = Shape(t) }"
    assert "Gather" in written_ops(built(text, passes="fold-shape-values")[0])
    without(text, "Gather", passes="fold-shape-values")


def test_lowering_may_pass_through_an_avoided_operator():
    text = """g (float[1,2,3,4] x, float[1,3,2] c, float[1,3,2] s) => (float[1,2,3,4] y) {
        y = RotaryEmbedding(x, c, s) }"""
    without(text, "Split", source_opset=23, max_ir_version=8)


@pytest.mark.parametrize(
    ("opset", "size", "split"),
    [
        (9, 7, "Split<axis = 1, split = [1,2,4]>(x)"),
        (13, "N", "Split<axis = -1>(x)"),
        (13, "N", "Split<axis = 1>(x, sizes)"),
        (18, 7, "Split<axis = 1, num_outputs = 3>(x)"),
        (18, "N", "Split<axis = 1, num_outputs = 3>(x)"),
    ],
)
def test_split_becomes_slices(opset, size, split):  # By decompose-split.
    text = f"""g (float[2,{size}] x, int64[3] sizes) => (float[2,?] a, float[2,?] c) {{
        a, unused, c = {split} }}"""
    width = 6 if split.endswith("-1>(x)") else 7
    sample = {"x": np.arange(2 * width, dtype="f").reshape(2, -1), "sizes": np.array([2, 0, 5])}
    model, _ = built(text, opset, passes="validate", avoid_ops="Split", samples=sample)
    ops = [node.op_type for node in model.graph.node]
    assert (ops.count("Slice"), ops.count("Split")) == (2, 0)


def test_the_decomposition_of_split_can_be_enabled():
    assert "Split" not in written_ops(built(ENCODER, enable="decompose-split")[0])
