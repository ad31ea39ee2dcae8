"""What may be folded, and at what cost. All of it is judged from types, before any computing."""

from __future__ import annotations

import math

from graphmill.ir import Const, DType, Node, Tensor, Value
from graphmill.ir.dims import static
from graphmill.ir.tensor import byte_size, split_strings
from graphmill.passes.framework.context import FREE_GROWTH

MAX_HELD_BYTES = 32 << 20
"""The inputs and results of a node that runs whole. With copies, memory peaks at twice this."""
MAX_TRIPS = 32
_MAX_NESTED_TRIPS = MAX_TRIPS**2
_MAX_MULTIPLICATIONS = 1 << 33
_MAX_WINDOW_READS = 1 << 24
_STRING_OVERHEAD = 96
"""What the runtime and Python need for a string, beside its characters."""

_PRODUCTS = frozenset({"Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"})
_QUADRATIC = frozenset(
    {"Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv", "MaxRoiPool", "RoiAlign"}
    | {"Attention", "GRU", "LSTM", "RNN", "DFT", "STFT", "Det", "LRN", "TfIdfVectorizer"}
)


class CannotFold(Exception):
    """A node stays. The message is the fixed phrase that the recorder counts."""


def check_meaning(node: Node) -> None:
    """Refuse a node that no constant may stand for, however cheap."""
    for inner in node.walk():
        if "no_fold" in inner.marks:
            raise CannotFold("marked no_fold")
        if inner.schema is None or inner.op != inner.op_type:
            raise CannotFold("not a standard operator")
        if inner.is_random:
            raise CannotFold("random")
        if inner.op == "DequantizeLinear" or _widens_weights(inner):
            raise CannotFold("weights stay compressed")
    if any(value.type.containers for value in node.outputs):
        raise CannotFold("result is not a tensor")


def _widens_weights(node: Node) -> bool:
    if node.op not in ("Cast", "CastLike") or not node.operands:
        return False
    source, target = node.operands[0].dtype, node.output.dtype
    if source in (DType.UNDEFINED, DType.BOOL) or not target:
        return False
    widens = source.bits < min(32, target.bits)
    return widens and (size_of(node.output) or 0) > FREE_GROWTH


def size_of(value: Value) -> int | None:
    """A value's bytes in a file, if they are known without computing it."""
    if isinstance(value, Const):
        return value.tensor.nbytes
    shape = static(value.shape)
    if shape is None or min(shape, default=0) < 0 or value.dtype in (DType.UNDEFINED, DType.STRING):
        return None
    return byte_size(value.dtype, shape)


def check_cost(node: Node) -> None:
    """Refuse a node that, run whole, could exhaust memory or take more than about a second."""
    held = sum(_bytes_at_most(value) for value in dict.fromkeys(node.reads()))
    if held + _bytes_made(node, trips=1) > MAX_HELD_BYTES:
        raise CannotFold("too large to compute")


def _bytes_made(node: Node, trips: int) -> int:
    """By the node and by its bodies in all their iterations, if it runs `trips` times."""
    if trips > _MAX_NESTED_TRIPS or not _is_quick(node, trips):
        raise CannotFold("too slow to compute")
    made = trips * sum(_bytes_at_most(value) for value in node.outputs if value.name)
    if node.bodies:
        trips *= _trip_count(node)
    return made + sum(_bytes_made(inner, trips) for body in node.bodies for inner in body.nodes())


def _bytes_at_most(value: Value) -> int:
    node = value.producer
    if value.dtype is DType.STRING:
        return _count_at_most(value) * (_longest_string(value) + _STRING_OVERHEAD)
    if (size := size_of(value)) is not None:
        return size
    if node is None or not value.dtype:
        raise CannotFold("size is unknown")
    return byte_size(value.dtype, [_count_at_most(value)])


def _count_at_most(value: Value) -> int:
    node = value.producer
    if node is None or static(value.shape) is not None:
        return _count(value)
    match node.op, node.operands:
        case "Compress" | "Unique", [source, *_]:
            return _count(source)
        case "NonZero", [source]:
            return _count(source) * max(1, source.rank or 0)
        case "Range", [Const(size=1) as start, Const(size=1) as limit, Const(size=1) as delta]:
            span, step = limit.f64().item() - start.f64().item(), delta.f64().item()
            if step and math.isfinite(span / step):
                return math.ceil(abs(span / step)) + 1
    raise CannotFold("size is unknown")


def _count(value: Value) -> int:
    if (shape := static(value.shape)) is None or min(shape, default=0) < 0:
        raise CannotFold("size is unknown")
    return math.prod(shape)


def _longest_string(value: Value) -> int:
    """No operator makes a string longer than those of its operands put together."""
    if isinstance(value, Const):
        return _longest_in(value.tensor)
    node = value.producer
    texts = [operand for operand in node.operands if operand.dtype is DType.STRING] if node else []
    constants = [text for text in texts if isinstance(text, Const)]
    if node is None or node.bodies or len(constants) < len(texts):
        raise CannotFold("size is unknown")
    return sum(_longest_in(text.tensor) for text in constants)


def _longest_in(tensor: Tensor) -> int:
    return max(map(len, split_strings(tensor.payload.view())), default=0)


def _trip_count(node: Node) -> int:
    """An upper bound, since a Loop may end early."""
    trips: tuple[int, ...] | None = None
    if node.op == "If":
        return 1
    if node.op == "Loop" and (limit := node.input(0)) is not None:
        trips = limit.ints()
    elif node.op == "Scan" and node.opset >= 9 and (shape := static(node.operands[-1].shape)):
        trips = shape[(node.attrs.ints("scan_input_axes", [0]) or [0])[-1] :][:1]
    if not trips or trips[0] > MAX_TRIPS:
        raise CannotFold(f"may loop more than {MAX_TRIPS} times")
    return max(1, trips[0])


def _is_quick(node: Node, trips: int) -> bool:
    """Other operators take time in proportion to their inputs and results."""
    if node.op in _PRODUCTS:
        depth = max((static(node.operands[0].shape) or (1,))[-2:]) if node.operands else 1
        return trips * depth * _count(node.output) <= _MAX_MULTIPLICATIONS
    if node.op == "Einsum":
        return trips * math.prod(map(_count, node.operands)) <= _MAX_WINDOW_READS
    if node.op in _QUADRATIC or "kernel_shape" in node.attrs:
        counts = [_count(value) for value in (*node.operands, *node.outputs) if value.name]
        counts += [math.prod(node.attrs.ints("kernel_shape", [1]))]
        counts += [node.attrs.int("sampling_ratio", 0) ** 2]
        return trips * math.prod(sorted(counts)[-2:]) <= _MAX_WINDOW_READS
    return True
