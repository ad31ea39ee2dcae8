"""Attention in ONNX's syntax, and a check for rewrites whose results are too long to spell out."""

from collections import Counter

import numpy as np
import onnx

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Manager, PassContext
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing.text import parse_proto

LOWEST = float(np.finfo(np.float32).min)
PRODUCT = "kt = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, kt)"
WEIGHTED = "w = Softmax<axis = -1>(x)  y = MatMul(w, v)"
GUARDED = "w = Softmax<axis = -1>(x)  n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v)"
NUMBERS = (
    f"float zero = {{0}}, float half = {{0.5}}, float lowest = {{{LOWEST}}}, float ninf = {{-inf}}"
)


def normal(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def operators_after(kinds, text, samples=(), source_opset=23, **options):
    """The operators that some passes leave. The outputs must be equal on every sample."""
    source = parse_proto(text, opset=source_opset)
    model, manager = from_proto(source), Manager()
    for kind in kinds:
        manager.register_pass(kind, **options)
    manager.run_passes(model, PassContext())
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    verdict = verify_protos(source, result, Settings(), samples, kinds[0](**options).relation())
    assert verdict.outcome is Outcome.EQUAL, verdict.reason
    assert not verdict.warnings
    return Counter(node.op_type for node in result.graph.node)
