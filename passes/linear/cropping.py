"""Moving a Slice that trims the border of a convolution into its padding."""

from __future__ import annotations

from graphmill.ir import Node, Shape, Value
from graphmill.ir.inference import is_never_empty
from graphmill.ir.inference.slicing import position
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.indexing.cuts import Cut, cuts_of

_CONV = op["Conv", "ConvTranspose"](p.x, ...).named("conv").single_use()


@rule(op.Slice(_CONV, ...), proves_shape=True)
def conv_crop(m: Match, conv: Node) -> Value | Decline:
    """Slice(Conv(x)) -> Conv(x) with narrower `pads`; for ConvTranspose, with wider ones

    This is how causal convolutions, and those of even width that keep the length, are written.
    """
    cuts, shape = cuts_of(m.root), conv.output.shape or ()
    if not cuts or min(cuts) < 2:
        return Decline("the Slice does not trim a spatial border")
    if conv.attrs.string("auto_pad") != "NOTSET" or conv.has("output_shape"):
        return Decline("the padding is not explicit")
    count = len(shape) - 2
    pads = list(conv.attrs.ints("pads", [0] * 2 * count))
    strides = conv.attrs.ints("strides", [1] * count)
    for axis, cut in cuts.items():
        before, after = _margins(cut, shape, axis)
        # A Slice may leave nothing, but a convolution then fails.
        if not is_never_empty(shape[axis] - before - after, m.graph.header):
            return Decline("the result may be empty")
        step = -strides[axis - 2] if conv.op == "Conv" else 1
        pads[axis - 2] += before * step
        pads[axis - 2 + count] += after * step
    if min(pads) < 0:
        return Decline("more is trimmed than was padded")
    return m.node(conv.op, *conv.inputs, **{**conv.attrs, "pads": pads}).output


def _margins(cut: Cut, shape: Shape, axis: int) -> tuple[int, int]:
    """How many elements a cut leaves out at each end."""
    size = shape[axis]
    before, end = position(cut.start, size, shape), position(cut.end, size, shape)
    after = None if end is None else 0 if cut.end == Cut().end else size - end
    if cut.step == 1 and isinstance(before, int) and isinstance(after, int) and after >= 0:
        return before, after
    raise Decline("the Slice does not trim a spatial border")
