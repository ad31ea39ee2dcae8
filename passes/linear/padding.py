"""Moving a Pad into the operator behind it."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import numpy as np

from graphmill.ir import Const, Node, Value
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, Match, op, p, rule

PAD = op.Pad(p.x).named("pad")


@rule(op["Conv", "ConvInteger"](PAD, p.w, ...))
def pad_conv(m: Match, pad: Node, x: Value, w: Value) -> Value | Decline:
    """Conv(Pad(x)) -> Conv(x) with wider `pads`"""
    conv = m.root
    zero_point = conv.input("x_zero_point")
    zero = 0 if zero_point is None else isinstance(zero_point, Const) and zero_point.fill()
    if zero is False or fill_of(pad) != zero:
        return Decline("the padding is not zero")
    if w.shape is None:
        return Decline("rank is unknown")
    pads = joined_pads(pad, conv, conv.attrs.ints("kernel_shape", []) or w.shape[2:])
    attrs = {**conv.attrs, "auto_pad": None, "pads": pads}
    return m.node(conv.op, x, *conv.inputs[1:], **attrs).output


def fill_of(pad: Node) -> float:
    fill = pad.floats("value", [0])
    if pad.attrs.string("mode") != "constant" or not fill:
        raise Decline("the padding is not a constant")
    return fill[0]


def joined_pads(pad: Node, window: Node, kernel: tuple[object, ...]) -> list[int]:
    """The `pads` of a convolution or pool that does the work of the Pad before it too."""
    widths = spatial_widths(pad, len(kernel) + 2)
    return [a + b for a, b in zip(widths, pads_of(window, kernel), strict=True)]


def spatial_widths(pad: Node, rank: int) -> list[int]:
    """What a Pad adds after the axes of batch and channels: all begins, then all ends."""
    widths, axes = pad.ints("pads"), pad.ints("axes", range(rank))
    if widths is None or axes is None or len(widths) != 2 * len(axes):
        raise Decline("the widths are not constant")
    begins, ends = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        begins[axis], ends[axis] = widths[index], widths[index + len(axes)]
    if any(begins[:2] + ends[:2]):
        raise Decline("the padding is not spatial")
    if min(widths, default=0) < 0:
        raise Decline("the Pad crops")
    return begins[2:] + ends[2:]


def pads_of(window: Node, kernel: tuple[object, ...]) -> list[int]:
    """What `auto_pad` or `pads` comes to: all begins, then all ends."""
    mode, count = window.attrs.string("auto_pad"), len(kernel)
    if not mode.startswith("SAME"):
        return (
            list(window.attrs.ints("pads", [0] * 2 * count)) if mode != "VALID" else [0] * 2 * count
        )
    sizes = (window.operands[0].shape or ())[2:] or (None,) * count
    totals = []
    for size, width, stride in zip(
        sizes, kernel, window.attrs.ints("strides", [1] * count), strict=True
    ):
        if not isinstance(width, int) or (stride > 1 and not isinstance(size, int)):
            raise Decline("SAME padding depends on the size")
        totals.append(width - ((size - 1) % stride + 1 if isinstance(size, int) else 1))
    # Runtimes disagree with the specification on both.
    if min(totals) < 0 or max(window.attrs.ints("dilations", [1])) > 1:
        raise Decline("SAME padding is dilated or skips input")
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if mode == "SAME_UPPER" else large + small


@rule(op.AveragePool(PAD))
def pad_avgpool(m: Match, pad: Node, x: Value) -> Value | Decline:
    """AveragePool(Pad(x)) -> AveragePool(x) with wider `pads`, which count"""
    pool = m.root
    if fill_of(pad) != 0:
        return Decline("the padding is not zero")
    own = pads_of(pool, pool.attrs.ints("kernel_shape"))
    if any(own) and not pool.attrs.int("count_include_pad"):
        return Decline("the pool's own pads do not count")
    attrs = {**pool.attrs, "auto_pad": None, "pads": _pool_pads(pad, pool), "count_include_pad": 1}
    return m.node(pool.op, x, **attrs).output


@rule(op.MaxPool(PAD))
def pad_maxpool(m: Match, pad: Node, x: Value) -> Value | Decline:
    """MaxPool(Pad(x)) -> MaxPool(x) with wider `pads`, where the padding never wins

    onnxruntime's MaxPool skips NaN, so a window of nothing else no longer gives the padding.
    """
    pool, fill = m.root, fill_of(pad)
    if not fill <= (bound := _lower_bound(x)):
        return Decline("the padding could be the maximum")
    if bound == -inf:  # onnxruntime pads a pool with the lowest finite number, which would win.
        return Decline("a window could hold only -inf")
    attrs = {**pool.attrs, "auto_pad": None, "pads": _pool_pads(pad, pool)}
    return m.node(pool.op, x, **attrs).output


def _lower_bound(x: Value) -> float:
    if x.produced_by("Relu", "Abs", "Sigmoid", "HardSigmoid", "Exp", "Softplus", "Softmax"):
        return 0
    if clip := x.produced_by("Clip"):
        return min((clip.floats("min", [-inf]) or (-inf,)) + (clip.floats("max", [inf]) or (-inf,)))
    return int(np.iinfo(x.dtype.numpy).min) if x.dtype.is_integer else -inf


def _pool_pads(pad: Node, pool: Node) -> list[int]:
    _require_plain_windows(pool)
    kernel = pool.attrs.ints("kernel_shape")
    pads = joined_pads(pad, pool, kernel)
    if any(width >= size for width, size in zip(pads, kernel * 2, strict=True)):
        raise Decline("a window would hold only padding")
    shape, widths = pad.operands[0].shape, spatial_widths(pad, len(kernel) + 2)
    padded = [size for size, width in zip((shape or ())[2:] * 2, widths, strict=False) if width]
    if shape is None or not all(is_never_empty(size, pad.graph.header) for size in padded):
        raise Decline("the input may be empty")  # onnxruntime's pools reject that.
    return pads


def _require_plain_windows(pool: Node) -> None:
    if pool.attrs.int("ceil_mode", 0) or max(pool.attrs.ints("dilations", [1])) > 1:
        raise Decline("the pool is dilated or rounds up")


@rule(
    op["Conv", "ConvInteger", "QLinearConv", "AveragePool", "MaxPool", "LpPool"](...).where(
        lambda value: bool(value.producer and value.producer.attrs.string("auto_pad") != "NOTSET")
    ),
    enabled=False,
    proves_shape=True,
)
def explicit_pads(m: Match) -> Sequence[Value] | Decline:
    """`auto_pad` -> `pads`, on convolutions and pools"""
    window = m.root
    w = window.input("W") or window.input("w")
    if w is None:
        _require_plain_windows(window)
    kernel = window.attrs.ints("kernel_shape", []) or ((w and w.shape) or ())[2:]
    if not kernel:
        return Decline("rank is unknown")
    attrs = {**window.attrs, "auto_pad": None, "pads": pads_of(window, kernel)}
    return m.node_with_outputs(len(window.outputs), window.op, *window.inputs, **attrs).outputs
