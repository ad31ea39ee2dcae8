"""Which operators can work in another layout, and which of their settings name axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from graphmill.ir import Const, Node, Value
from graphmill.ir.schemas import BROADCASTING_OPS, REDUCE_OPS, UNARY_OPS
from graphmill.passes.layout.rearrangement import Perm, inverse

Axes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Frame:
    """All axes that a node works on. To permute them is to run it in another layout."""

    rank: int
    inputs: dict[int, Axes]
    """For each slot that holds data, the axes of the frame that the value has."""
    output: Axes
    axes: dict[str, Axes] = field(default_factory=dict)
    """The parameters that name axes."""
    lists: tuple[str, ...] = ()
    """The parameters that have an entry for each axis, or two such halves."""
    broadcasts: bool = False
    allows: Callable[[Perm], bool] = lambda perm: True

    def lift(self, axes: Axes, order: Perm) -> Perm:
        """The permutation of the frame that gives a value with these axes this order."""
        perm = list(range(self.rank))
        for place, axis in zip(axes, order, strict=True):
            perm[place] = axes[axis]
        return tuple(perm)


def order_of(axes: Axes, perm: Perm) -> Perm:
    """How a value with these axes is transposed when its frame is."""
    return perm if len(axes) == len(perm) else tuple(axes.index(a) for a in perm if a in axes)


def padding_of(frame: Frame, slot: int, value: Value, perm: Perm) -> Axes:
    """The axes of size 1 that an operand of lower rank needs to broadcast as it did."""
    axes = frame.inputs[slot]
    if not frame.broadcasts or len(axes) == frame.rank or is_single(value):
        return ()
    start = min(perm.index(axis) for axis in axes)
    return tuple(place for place, axis in enumerate(perm[start:]) if axis not in axes)


def is_single(value: Value) -> bool:
    return all(dim == 1 for dim in value.shape or ())


def frame_of(node: Node) -> Frame | None:
    """None for a node that fixes the layout."""
    describe = _DESCRIBERS.get(node.op)
    if describe is None or not node.inputs or (x := node.inputs[0]) is None or x.rank is None:
        return None
    if any(value.rank is None or not value.name for value in node.outputs):
        return None
    frame = describe(node, x.rank)
    if frame is None or not all(_is_list(node, name, frame.rank) for name in frame.lists):
        return None
    return frame


def _is_list(node: Node, name: str, rank: int) -> bool:
    value = node.input(name)
    shape = (len(node.attrs[name]),) if value is None else value.shape
    return shape == (rank * (2 if name == "pads" else 1),)


def _all(rank: int) -> Axes:
    return tuple(range(rank))


def _positive(axes: Sequence[int] | None, rank: int) -> Axes | None:
    if axes is None or not all(-rank <= axis < rank for axis in axes):
        return None
    return tuple(axis % rank for axis in axes)


def _same_rank(node: Node, rank: int, *lists: str) -> Frame:
    return Frame(rank, {0: _all(rank)}, _all(rank), lists=lists)


def _along(name: str, axes: Sequence[int] | None, rank: int, keep: bool = True) -> Frame | None:
    if (axes := _positive(axes, rank)) is None:
        return None
    output = tuple(axis for axis in range(rank) if keep or axis not in axes)
    return Frame(rank, {0: _all(rank)}, output, {name: axes})


def _broadcast(node: Node, rank: int) -> Frame | None:
    rank = node.output.rank or 0
    inputs = {}
    for slot, value in enumerate(node.inputs):
        if value is None or value.rank is None:
            return None
        inputs[slot] = _all(rank)[rank - value.rank :]
    return Frame(rank, inputs, _all(rank), broadcasts=True)


def _expand(node: Node, rank: int) -> Frame | None:
    return _same_rank(node, rank, "shape") if node.output.rank == rank else None


def _concat(node: Node, rank: int) -> Frame | None:
    axes = _positive(node.ints("axis"), rank)
    if not axes or any(value is None or value.rank != rank for value in node.inputs):
        return None
    return Frame(
        rank, dict.fromkeys(range(len(node.inputs)), _all(rank)), _all(rank), {"axis": axes}
    )


def _one_axis(node: Node, rank: int) -> Frame | None:
    return _along("axis", node.ints("axis"), rank, bool(node.attrs.int("keepdims", 1)))


def _last_axes(node: Node, rank: int) -> Frame | None:
    """The node works on all axes from `axis` on, which therefore stay where they are."""
    if not (axes := _positive(node.ints("axis"), rank)) or len(node.outputs) > 1:
        return None
    tail = _all(rank)[axes[0] :]
    if any(value.rank is None or value.rank > len(tail) for value in node.operands[1:]):
        return None
    return Frame(rank, {0: _all(rank)}, _all(rank), allows=lambda perm: perm[axes[0] :] == tail)


def _softmax(node: Node, rank: int) -> Frame | None:
    return _one_axis(node, rank) if node.opset >= 13 else _last_axes(node, rank)


def _reduce(node: Node, rank: int) -> Frame | None:
    if (axes := node.ints("axes")) == ():
        return Frame(rank, {0: _all(rank)}, _all(node.output.rank or 0))
    return _along("axes", axes, rank, bool(node.attrs.int("keepdims")))


def _gather(node: Node, rank: int) -> Frame | None:
    data, indices = node.operands
    if isinstance(data, Const) or indices.rank not in (0, 1):  # A table is fastest by rows.
        return None
    return _along("axis", node.ints("axis"), rank, keep=indices.rank == 1)


def _squeeze(node: Node, rank: int) -> Frame | None:
    return _along("axes", node.ints("axes") or None, rank, keep=False)


def _unsqueeze(node: Node, rank: int) -> Frame | None:
    back = _along("axes", node.ints("axes"), node.output.rank or 0, keep=False)
    return back and Frame(back.rank, {0: back.output}, _all(back.rank), back.axes)


def _slice(node: Node, rank: int) -> Frame | None:
    if node.has("axes"):
        return _along("axes", node.ints("axes"), rank)
    starts = node.input("starts")
    match (len(node.attrs["starts"]),) if starts is None else starts.shape:
        case (int(count),):
            return _along("axes", range(count), rank)
    return None


def _pad(node: Node, rank: int) -> Frame | None:
    if node.has("axes"):
        return _along("axes", node.ints("axes"), rank)
    return _same_rank(node, rank, "pads")


def _quantize(node: Node, rank: int) -> Frame | None:
    scale = node.operands[1]
    if node.attrs.int("block_size", 0) or scale.rank not in (0, 1):
        return None
    return (
        _same_rank(node, rank) if is_single(scale) else _along("axis", node.ints("axis", [1]), rank)
    )


def _resize(node: Node, rank: int) -> Frame | None:
    x, mode = node.operands[0], node.attrs.string("mode")
    axes = _positive(node.attrs.ints("axes", range(rank)), rank)
    if axes is None or "crop" in node.attrs.string("coordinate_transformation_mode", ""):
        return None
    if scales := node.floats("scales"):
        resized = [axis for axis, scale in zip(axes, scales, strict=False) if scale != 1]
    else:
        pairs = zip(x.shape or (), node.output.shape or (), strict=True)
        resized = [axis for axis, (old, new) in enumerate(pairs) if old != new]

    def is_supported(perm: Perm) -> bool:
        """The runtime interpolates only the axes after the second, and integers by their layout."""
        spatial = all(inverse(perm)[axis] >= 2 for axis in resized)
        return mode == "nearest" or (spatial and rank in (4, 5) and x.dtype.is_float)

    inputs = {0: _all(rank)}
    if "axes" in node.attrs:
        return Frame(rank, inputs, _all(rank), {"axes": axes}, allows=is_supported)
    sizes = node.input("sizes")
    given = "scales" if sizes is None or sizes.shape == (0,) else "sizes"
    return Frame(rank, inputs, _all(rank), lists=(given,), allows=is_supported)


_DESCRIBERS: dict[str, Callable[[Node, int], Frame | None]] = {
    **dict.fromkeys(UNARY_OPS, _same_rank),
    **dict.fromkeys(BROADCASTING_OPS, _broadcast),
    **dict.fromkeys(REDUCE_OPS, _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin", "Split"), _one_axis),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantize),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Concat": _concat,
    "Expand": _expand,
    "Gather": _gather,
    "LayerNormalization": _last_axes,
    "Pad": _pad,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": lambda node, rank: _same_rank(node, rank, "repeats"),
    "TopK": _one_axis,
    "Unsqueeze": _unsqueeze,
}
