"""convert-softmax: before opset 13 these flatten all from `axis` on, and later use it alone."""

from graphmill.passes.opsets.conversion import Conversion, Outcome, down, up

NAME = "convert-softmax"
_OPS = ("Softmax", "LogSoftmax", "Hardmax")


@up(NAME, 13, *_OPS)
def raise_softmax(c: Conversion) -> Outcome:
    axis = c.attrs.int("axis")
    if _is_last(c, axis):
        return c.again(axis=axis)
    rows = c.again(c.op.Flatten(c.x, axis=axis), axis=-1).output
    return c.op.Reshape(rows, c.op.Shape(c.x))


@up(NAME, 14, "Reshape")
def keep_empty_axes(c: Conversion) -> Outcome:
    """The Reshape that `raise_softmax` made has a whole shape as its target, where 0 is a size."""
    is_ours = c.root.rules[-1:] == (NAME,) and c.root.operands[1].produced_by("Shape")
    return c.again(allowzero=1) if is_ours else None


@down(NAME, 13, *_OPS)
def lower_softmax(c: Conversion) -> Outcome:
    axis = c.attrs.int("axis")
    if _is_last(c, axis):
        return c.again(axis=axis)
    swap = list(range(c.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    y = c.again(c.op.Transpose(c.x, perm=swap), axis=c.rank - 1).output
    return c.op.Transpose(y, perm=swap)


def _is_last(c: Conversion, axis: int) -> bool:
    """Whether only axes of size 1 follow."""
    shape = c.x.shape
    return axis == -1 or (shape is not None and all(dim == 1 for dim in shape[axis:][1:]))
