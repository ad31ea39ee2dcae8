"""Small models to convert in memory, and running them."""

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Manager, PassContext
from graphmill.passes.opsets.targets import LowerOpset, RaiseOpset
from graphmill.testing.text import parse_proto

ROI = "float[1,4] r = {0.5, 0.5, 3, 4}, int64[1] b = {1}"
FOUR = "g (float[N,4,H,W] x) => (float[A,B,C,D] y)"


def model(opset, nodes, constants="", head=FOUR):
    return parse_proto(f"{head} {constants and f'<{constants}>'} {{ {nodes} }}", opset=opset)


def scales(*numbers):
    return f"float[4] s = {{1, 1, {', '.join(map(str, numbers))}}}"


def converted(proto, opset, context=None):
    model = from_proto(proto)
    manager = Manager()
    manager.register_pass(RaiseOpset, opset=opset)
    manager.register_pass(LowerOpset, opset=opset)
    manager.run_passes(model, context or PassContext())
    return to_proto(model)
