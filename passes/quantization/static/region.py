"""Which values between convolutions are held as integers.

onnxruntime runs a Conv on integers only if both its input and its output are quantized.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphmill.ir import Const, DType, Graph, Node, Value
from graphmill.ir.schemas import VIEW_OPS

_CLAMPS = ("Relu", "Clip")
_COMPUTES = ("Add", "Concat", "AveragePool", "LeakyRelu", *_CLAMPS)
_VIEWS = (*VIEW_OPS, "Transpose", "Identity")
_SELECTS = ("MaxPool", "Slice", "Split", "DepthToSpace", *_VIEWS)
_READOUTS = ("Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Concat", "Split", "Slice", *_VIEWS)


@dataclass(frozen=True)
class Region:
    nodes: dict[Node, None]
    """Those that read integers and write integers."""
    grids: dict[Value, Value]
    """Each quantized value, and the one whose range it takes: itself, unless it is only moved."""

    @property
    def measured(self) -> list[Value]:
        return list(dict.fromkeys(self.grids.values()))

    def writes(self, value: Value) -> bool:
        """Whether the value exists only as integers, so that every reader gets it from those."""
        return value.producer in self.nodes


def find_region(model: Graph, convs: Sequence[Node], is_kept: Callable[[Node], bool]) -> Region:
    """These convolutions, and the operators with integer kernels that lie between two of them."""
    chosen = set(convs)
    wanted = {conv.operands[0] for conv in convs}
    grids: dict[Value, Value] = {conv.operands[0]: conv.operands[0] for conv in convs}
    for node in reversed(model.nodes()):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(_data(node))
    nodes: dict[Node, None] = {}
    for node in model.nodes():
        data = _data(node)
        between = bool(data) and all(value in grids for value in data) and not is_kept(node)
        between = between and not wanted.isdisjoint(node.outputs)
        if node not in chosen and not (between and not any(v.is_output for v in node.outputs)):
            continue
        nodes[node] = None
        if node not in chosen and node.op not in _COMPUTES:
            grids |= dict.fromkeys(node.outputs, grids[data[0]])
            continue
        nodes |= dict.fromkeys(clamps_after(node))
        result = result_of(node)
        grids[result] = result
    return Region(nodes, grids)


def clamps_after(node: Node) -> list[Node]:
    """The Relus and Clips that disappear into the range of the node's quantizer."""
    chain = [node]
    while (user := chain[-1].output.only_user) and user.op in _CLAMPS and _data(user):
        chain.append(user)
    return chain[1:]


def result_of(node: Node) -> Value:
    """The value on which the node's quantizer stands."""
    return [node, *clamps_after(node)][-1].output


def find_logits(model: Graph) -> set[Value]:
    """The values that reach an output as they are, or as probabilities."""
    logits = set(model.outputs)
    for node in reversed(model.nodes()):
        if node.op in _READOUTS and not logits.isdisjoint(node.outputs):
            logits.update(node.operands)
    return logits


def _data(node: Node) -> list[Value]:
    """The inputs that the node could read as integers. Empty if it has no such kernel."""
    if any(value.dtype is not DType.FLOAT for value in node.outputs):
        return []
    if node.op in ("Add", "Concat"):
        return [] if any(isinstance(value, Const) for value in node.operands) else node.operands
    if node.op == "Clip":
        known = node.floats("min") is not None and node.floats("max") is not None
        return node.operands[:1] if known else []
    moves = node.op in _SELECTS or (node.op == "Resize" and _is_nearest(node)) or pads_zeros(node)
    return node.operands[:1] if moves or node.op in _COMPUTES else []


def _is_nearest(resize: Node) -> bool:
    cropping = resize.attrs.string("coordinate_transformation_mode") == "tf_crop_and_resize"
    return resize.attrs.string("mode") == "nearest" and not cropping


def pads_zeros(node: Node) -> bool:
    """Whether it is a Pad that adds nothing but zeros or copies."""
    return node.op == "Pad" and node.floats("value", [0]) == (0,)
