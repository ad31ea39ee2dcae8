"""Each operator's rule: N rows equal N runs of the source, and a near miss is refused.

B in a graph is the source's batch. Nothing here relies on the product's own verification.
"""

import json
import re

import numpy as np
import onnxruntime
import pytest

from graphmill import optimize_model
from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Manager, PassRefused
from graphmill.passes.batching.batch import SetBatchSize
from graphmill.passes.batching.rows import KEY
from graphmill.testing import parse_proto

ROWS = 3
X = "float[B,2,4] x"
SIZE = "s = Shape<end=1>(x)"
HEADS = "float[B,2,3,4] x"

# A name for each: inputs, weights, nodes. [1,2] in the nodes is a constant vector of integers.
APART = {
    "einsum": (X, "float[4,3] w", 'y = Einsum<equation="bij,jk->ikb">(x, w)'),
    "einsum of two": (X, "", 'y = Einsum<equation="bij,bkj->bik">(x, x)'),
    "resize": (HEADS, "", f"{SIZE} t = Concat<axis=0>(s, [2,6,8]) y = Resize(x, , , t)"),
    "resize by scales": (HEADS, "float[4] k = {1,1,2,2}", "y = Resize(x, , k)"),
    "pad": (X, "", "y = Pad(x, [1,2], , [-1])"),
    "computed target": (X, "", f"{SIZE} t = Concat<axis=0>(s, [4,-1]) y = Reshape(x, t)"),
    "merged rows": (X, "float[4,3] w", "r = Reshape(x, [-1,4]) y = Gemm(r, w)"),
    "gather": (X, "", "t = Transpose(x) y = Gather(t, [3,0,1])"),
    "gather elements": (X, "", "i = ArgMax<axis=2>(x) y = GatherElements<axis=2>(x, i)"),
    "lookup": (X, "float[5,4] w", "i = ArgMin<axis=2>(x) y = Gather<axis=1>(w, i)"),
    "slice": (X, "", "y = Slice(x, [0,1], [9223372036854775807,3], [0,-1])"),
    "class token": (
        X,
        "float[1,1,4] w",
        f"{SIZE} t = Concat<axis=0>(s, [1,4]) c = Expand(w, t) y = Concat<axis=1>(c, x)",
    ),
    "tile": (X, "", "y = Tile(x, [1,2,3])"),
    "expand": (X, "", "y = Expand(x, [3,1,1,1])"),
    "reduce": (X, "", "t = Transpose(x) y = ReduceSum<keepdims=0>(t, [0])"),
    "split": (X, "", "t = Transpose(x) a, y = Split<num_outputs=2>(t)"),
    "top k": (X, "", "y, i = TopK(x, [2])"),
    "triangle": (X, "", "y = Trilu(x)"),
    "matmul": (X, "", "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)"),
    "stacked weights": ("float[B,4] x", "float[2,4,3] w", "y = MatMul(x, w)"),
    "gemm": ("float[B,4] x", "float[3,4] w, float[3,1] c", "y = Gemm<transB=1>(w, x, c)"),
    "layer norm": (X, "float[2,4] w", "y = LayerNormalization<axis=1>(x, w)"),
    "instance norm": (X, "float[2] w", "y = InstanceNormalization(x, w, w)"),
    "attention": (HEADS, "float[3,3] m", "y = Attention(x, x, x, m)"),
    "masked attention": (f"{HEADS}, float[B,1,3,3] m", "", "y = Attention(x, x, x, m)"),
    "gru": (
        X,
        "float[1,6,4] w, float[1,6,2] r",
        "t = Transpose<perm=[1,0,2]>(x) a, y = GRU<hidden_size=2>(t, w, r)",
    ),
    "beside a 1": ("float[B,1,4] x", "", "r = Reshape(x, [1,-1,4]) y = Softmax(r)"),
    "other sizes dynamic": ("float[B,S,4] x", "", "t = Shape(x) r = Relu(x) y = Reshape(r, t)"),
}
# With one entry these are harmless, though the same nodes would mix several.
APART_AT_ONE = {
    "columns": ("float[B,4] x", "", "r = Reshape(x, [4,-1]) y = Softmax<axis=1>(r)"),
    "one column": ("float[B,4] x", "", "y = Reshape(x, [4,-1])"),
    "own transpose": ("float[B,1] x", "", "t = Transpose(x) y = Add(x, t)"),
    "two unit axes": (
        "float[B,4] x",
        "",
        "a = Unsqueeze(x, [0]) b = Unsqueeze(x, [1]) y = Mul(a, b)",
    ),
    "channel": ("float[B,1,4] x", "float[2,1,3] w", "r = Reshape(x, [1,-1,4]) y = Conv(r, w)"),
    "squeeze all": ("float[B,1,4] x", "", "q = Squeeze(x) y = Unsqueeze(q, [0])"),
    "flat index": (X, "", "f = Reshape(x, [-1]) y = Gather(f, [5,-1])"),
    "size as a number": (X, "", f"{SIZE} i = ArgMax<axis=2>(x) y = Add(i, s)"),
    "size as a count": (X, "", f"{SIZE} t = Concat<axis=0>([1,1], s) y = Tile(x, t)"),
}
# The last node is the one to be named.
MIXED = {
    "einsum": (X, "", 'y = Einsum<equation="bij,cij->bc">(x, x)'),
    "resize": (HEADS, "float[4] k = {2,1,1,1}", "y = Resize(x, , k)"),
    "resize to sizes": (HEADS, "", "y = Resize(x, , , [4,2,3,4])"),
    "pad": (X, "", "y = Pad(x, [1,-1], , [-3])"),
    "gather": (X, "", "y = Gather(x, [0])"),
    "gather elements": (X, "", "i = ArgMax<axis=2>(x) y = GatherElements(x, i)"),
    "slice": (X, "", "y = Slice(x, [-1], [-9], [0], [-1])"),
    "concat": (X, "", "y = Concat<axis=-3>(x, x)"),
    "tile": (X, "", "y = Tile(x, [2,1,1])"),
    "reduce": (X, "", "y = ReduceMax(x, [-3])"),
    "arg max": (X, "", "y = ArgMax(x)"),
    "split": (X, "", "r = Reshape(x, [-1,4]) a, y = Split<num_outputs=2>(r)"),
    "running sum": (X, "int64 a = {0}", "y = CumSum(x, a)"),
    "triangle": ("float[B,4] x", "", "y = Trilu(x)"),
    "matmul": ("float[B,4] x", "", "t = Transpose(x) y = MatMul(x, t)"),
    "gemm": ("float[B,4] x", "", "y = Gemm<transA=1>(x, x)"),
    "layer norm": (X, "float[4] w", "y = LayerNormalization<axis=0>(x, w)"),
    "attention": (
        X,
        "",
        "t = Transpose<perm=[1,0,2]>(x) u = Unsqueeze(t, [1]) y = Attention(u,u,u)",
    ),
    "gru": (X, "float[1,6,4] w, float[1,6,2] r", "y = GRU<hidden_size=2>(x, w, r)"),
}
MIXED_AT_TWO = {
    "rows of a constant": (X, "float[2,1,4] w = {1,2,3,4,5,6,7,8}", "y = Add(x, w)"),
    "own transpose": ("float[B,2] x", "", "t = Transpose(x) y = Add(x, t)"),
    "reshape": ("float[B,3] x", "", "y = Reshape(x, [3,2])"),
}


def source(case, batch):
    inputs, weights, nodes = case
    constants = [weights] if weights else []

    def named(match):
        name = f"k{len(constants)}"
        constants.append(f"int64[{match[1].count(',') + 1}] {name} = {{{match[1]}}}")
        return name

    nodes = re.sub(r"(?<!=)\[([-\d,]+)\]", named, nodes)
    held = f"<{', '.join(constants)}>" if constants else ""
    header = '<ir_version: 10, opset_import: ["": 23]>'
    inputs = inputs.replace("B", str(batch))
    proto = parse_proto(f"{header} g ({inputs}) => (y) {held} {{ {nodes} }}")
    proto.graph.node[-1].name = "last"
    return proto


def batched(proto, batch):
    model, manager = from_proto(proto), Manager()
    axes = {value.name: 0 for value in model.inputs}
    manager.register_pass(SetBatchSize, batch=batch, axes=axes)
    manager.run_passes(model)
    return to_proto(model)


def session(proto):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def assert_rows(before, after, output="y", tolerance=1e-5):
    single, random = session(before), np.random.default_rng(0)
    shapes = {
        v.name: [n if isinstance(n, int) else 5 for n in v.shape] for v in single.get_inputs()
    }
    feed = {name: random.random((ROWS, *shape[1:]), np.float32) for name, shape in shapes.items()}
    copies = 2 if shapes["x"][0] == 2 else 1
    [actual] = session(after).run([output], feed)
    entry = next(entry.value for entry in after.metadata_props if entry.key == KEY)
    axis = json.loads(entry)["outputs"][output]
    rows = []
    for row in range(ROWS):
        [y] = single.run([output], {name: data[[row] * copies] for name, data in feed.items()})
        rows.append(np.split(y, copies, axis)[0])
    np.testing.assert_allclose(actual, np.concatenate(rows, axis), tolerance, tolerance)


@pytest.mark.parametrize("new", [ROWS, "dynamic"])
@pytest.mark.parametrize(
    ("name", "old"),
    [(name, old) for name in APART for old in (1, 2, "N")]
    + [(name, old) for name in APART_AT_ONE for old in (1, "N")],
)
def test_a_batch_equals_single_runs(name, old, new):
    proto = source((APART | APART_AT_ONE)[name], old)
    assert_rows(proto, batched(proto, new))


@pytest.mark.parametrize("old", [1, 2, "N"])
@pytest.mark.parametrize("name", MIXED)
def test_a_near_miss_is_refused_by_name(name, old):
    with pytest.raises(PassRefused, match=r'"last".*(would mix|stay apart)'):
        batched(source(MIXED[name], old), ROWS)


@pytest.mark.parametrize("name", MIXED_AT_TWO)
def test_two_rows_that_differ_or_meet_are_refused(name):
    with pytest.raises(PassRefused, match=r'"last".*(would mix|stay apart)'):
        batched(source(MIXED_AT_TWO[name], 2), ROWS)


def test_a_cut_comes_before_the_batch():
    nodes = "r = Reshape(x, [1,8]) h = Softmax(r)"
    whole = source((X, "", f"{nodes} y = ReduceSum(h)"), 1)
    after, result = optimize_model(whole, batch=ROWS, outputs=["h"])
    assert (result.status.value, result.disabled_rules) == ("verified", [])
    whole.graph.output[0].name = "h"
    assert_rows(whole, after, "h")


def test_a_batch_in_half_precision():
    before = source(APART["merged rows"], 1)
    after, result = optimize_model(before, batch=ROWS, precision="fp16")
    assert (result.status.value, result.disabled_rules) == ("verified", [])
    assert_rows(before, after, tolerance=1e-2)
