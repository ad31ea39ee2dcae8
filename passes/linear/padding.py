"""Moving a Pad into the operator behind it."""

from __future__ import annotations

from graphmill.ir import Const, Node, Value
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
    rank = len(kernel) + 2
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
    own = explicit_pads(window, kernel)
    return [a + b for a, b in zip(begins[2:] + ends[2:], own, strict=True)]


def explicit_pads(window: Node, kernel: tuple[object, ...]) -> list[int]:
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
