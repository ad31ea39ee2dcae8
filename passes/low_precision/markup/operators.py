"""What each operator can do with integers."""

from graphmill.ir import Node, Value
from graphmill.ir.schemas import VIEW_OPS

PRODUCTS = ("Conv", "MatMul", "Gemm")
"""The operators that have integer kernels for their sums of products."""
WEIGHTED = (*PRODUCTS, "ConvTranspose")

_PRESERVED = frozenset(
    {"Concat", "Split", "Slice", "Gather", "Pad", "Expand", "Tile", "Transpose"}
    | {*VIEW_OPS, "DepthToSpace", "SpaceToDepth"}
    | {"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Relu", "Clip"}
)
_MOVABLE = frozenset(
    {*_PRESERVED, *WEIGHTED, "Add", "Sub", "Mul", "Div", "Resize", "PRelu", "LeakyRelu"}
    | {"AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Shape", "Size"}
    | {f"{kind}Normalization" for kind in ("Batch", "Layer", "Instance", "Group", "RMS", "Lp")}
)


def passes_integers(node: Node) -> bool:
    """Whether the operator gives the same result before and after a dequantization."""
    if node.op == "Resize":
        return node.attrs.string("mode") == "nearest"
    return node.op in _PRESERVED


def lets_dequantization_move(node: Node) -> bool:
    return node.op in _MOVABLE


def data_inputs(node: Node) -> list[Value]:
    """What a node passes through, as opposed to its shapes, axes and bounds."""
    return node.operands if node.op == "Concat" else node.operands[:1]


def data_outputs(node: Node) -> list[Value]:
    outputs = node.outputs if node.op == "Split" else node.outputs[:1]
    return [value for value in outputs if value.name]
