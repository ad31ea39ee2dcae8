"""Small graphs that start with a dequantization, and checks of the rules that move it."""

import numpy as np
import onnx
from fake_quantized import run

from graphmill.formats.onnx import to_proto
from graphmill.passes import Manager, PassContext
from graphmill.testing.text import parse_model, parse_proto

DQ = {"tensor": "x = DequantizeLinear(q, s, z)", "axis": "x = DequantizeLinear(q, ss, zs)"}
PARAMETERS = """float s = {0.25}, uint8 z = {101},
    float[4] ss = {0.1, 0.2, 0.3, 0.4}, uint8[4] zs = {0, 7, 128, 255},
    float two = {2}, float odd = {0.3}, float minus = {-0.5}, float[4,2] c1,
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}, int64[2,1] picks = {1, -2},
    int64[3] rows = {0, 4, 16}, int64[4] torn = {2, 2, 8, 4}, int64[5] wide = {3, 1, 1, 1, 1},
    int64[4] twice = {1, 1, 2, 1}, int64[4] deeper = {1, 2, 1, 1},
    int64[8] border = {0, 0, 1, 1, 0, 0, 1, 2}, int64[8] channels = {0, 1, 0, 0, 0, 0, 0, 0},
    float[4] double = {1, 1, 2, 2}, float[4] thicker = {1, 2, 1, 1},
    float[8] box = {0, 0, 0, 0, 1, 1, 1.5, 1.5}"""


def levels():
    return np.random.default_rng(0).integers(0, 256, (2, 4, 4, 4), np.uint8)


def run_passes(text, *kinds, opset=18, prepare=None, **options):
    """The model after these passes, and their record. The options go to the first."""
    model, context, manager = parse_model(text, opset=opset), PassContext(), Manager()
    if prepare:
        prepare(model)
    for index, kind in enumerate(kinds):
        manager.register_pass(kind, **({} if index else options))
        manager.get_pass_config().enable(kind)
    return model, context.recorder.record(manager.run_passes(model, context))


def outputs_of(model, feeds, opset=18):
    """The first output of a text or a graph, with the runtime's optimizer off."""
    proto = parse_proto(model, opset=opset) if isinstance(model, str) else to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return run(proto, feeds)[0]


def graph_of(nodes, rank=4, constants=""):
    head = f"g (uint8[2,4,4,4] q) => (float[{','.join('?' * rank)}] y)"
    return f"{head} <{PARAMETERS}{constants and ', '}{constants}> {{ {nodes} }}"


def moved(rule, nodes, rank=4, constants="", *, exact=False, tolerance=1e-5, **options):
    """Check that the rule fires and keeps the results, and return the model."""
    text, feeds, opset = graph_of(nodes, rank, constants), {"q": levels()}, options.get("opset", 18)
    model, record = run_passes(text, rule, **options)
    assert record.changed, record.declined
    expected = outputs_of(text, feeds, opset)
    limit = 0 if exact else tolerance * np.abs(expected).max()
    np.testing.assert_allclose(outputs_of(model, feeds), expected, rtol=0, atol=limit, strict=True)
    return model


def reasons(rule, text, **options):
    """Why the rule leaves the graph alone."""
    _, record = run_passes(text, rule, **options)
    assert not record.changed
    return {reason for reasons in record.declined.values() for reason in reasons}
