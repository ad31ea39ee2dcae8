"""Models for the tests of older runtimes, and a build that must end verified."""

import graphmill
from graphmill.testing import parse_proto

ENCODER = """g (float[B,T,8] x) => (float[B,T,8] y)
    <float[8,24] qkv, float[8,8] out, float[8,16] up, float[16,8] down, float[8] gain,
     float[8] bias, int64[4] heads = {0,0,2,4}, int64[3] flat = {0,0,8}, float scale = {0.5}> {
    all = MatMul(x, qkv)  q, k, v = Split<axis = -1, num_outputs = 3>(all)
    q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
    qt = Transpose<perm = [0,2,1,3]>(q4)  kt = Transpose<perm = [0,2,3,1]>(k4)
    vt = Transpose<perm = [0,2,1,3]>(v4)
    raw = MatMul(qt, kt)  scores = Mul(raw, scale)  weights = Softmax(scores)
    mixed = MatMul(weights, vt)  back = Transpose<perm = [0,2,1,3]>(mixed)
    joined = Reshape(back, flat)  attended = MatMul(joined, out)  first = Add(x, attended)
    normed = LayerNormalization(first, gain, bias)
    wide = MatMul(normed, up)  active = Gelu(wide)  narrow = MatMul(active, down)
    second = Add(normed, narrow)  y = LayerNormalization(second, gain, bias) }"""
BLOCK = """g (float[2,4] x) => (float[2,4] y) <float[4,4] w, float[4] b> {
    p = MatMul(x, w)  s = Add(p, b)  n = LayerNormalization(s, b)  y = Gelu(n) }"""
CALLER = """<ir_version: 9, opset_import: ["": 20, "own": 1]>
    g (float[4] x) => (float[4] y) { y = own.F<how = "tanh">(x) }
    <domain: "own", opset_import: ["": 20]>
    F <how> (a) => (b) {
        c = Constant<value = float {2}>()  d = Mul(a, c)  b = Gelu<approximate: string = @how>(d)
    }"""


def built(text, source_opset=20, **options):
    model, result = graphmill.optimize_model(parse_proto(text, opset=source_opset), **options)
    assert (result.status, result.disabled_rules) == ("verified", [])
    return model, result


def written_ops(model):
    """Those of the graph, its bodies and the local functions."""
    ops, pending = set(), [model.graph, *model.functions]
    while pending:
        for node in pending.pop().node:
            ops.add(node.op_type)
            pending += [attribute.g for attribute in node.attribute]
    return ops
