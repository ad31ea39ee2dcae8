"""Nodes whose settings make them copy their input."""

from graphmill.ir import DType, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.algebra.fills import full_like
from graphmill.passes.algebra.integers import survives_double


@rule(op.Identity(p.x))
def eliminate_identity(m: Match, x: Value) -> Value:
    """Identity(x) -> x"""
    return x


@rule(op.Dropout(p.x))
def eliminate_dropout(m: Match, x: Value) -> Value | list[Value] | Decline:
    """Dropout(x) -> x, with a mask that is all true, unless it is training"""
    if m.root.is_random:
        return Decline("training mode")
    if not any(mask.is_used for mask in m.root.outputs[1:]):
        return x
    if m.opset < 12:  # The runtime fills it with zeros.
        return Decline("the mask is undefined before opset 12")
    return [x, full_like(m, x, True, DType.BOOL)]


@rule(op["Reshape", "Flatten", "Squeeze", "Expand", "Tile", "Resize", "Upsample"](p.x, ...))
def eliminate_view(m: Match, x: Value) -> Value | Decline:
    """Reshape, Flatten, Squeeze, Expand, Tile or Resize to the shape of x -> x"""
    if x.shape is None or x.shape != m.root.output.shape:
        return Decline("the shapes may differ")
    # A scale of 1.1 keeps a size of 3, and still moves the samples.
    if (scales := m.root.floats("scales")) is None or any(scale != 1 for scale in scales):
        return Decline("a scale is not 1")
    if m.root.attrs.string("coordinate_transformation_mode", "").startswith("tf_"):
        return Decline("the coordinates shift")
    return x


@rule(op.Transpose(p.x))
def eliminate_transpose(m: Match, x: Value) -> Value | Decline:
    """Transpose(x) that leaves each axis in its place -> x"""
    perm = m.root.attrs.ints("perm", ())
    # Without a permutation, Transpose reverses the axes.
    in_place = list(perm) == sorted(perm) if perm else x.rank in (0, 1)
    return x if in_place else Decline("axes move")


# Not LpPool, which takes absolute values.
@rule(op["Pad", "MaxPool", "AveragePool"](p.x))
def eliminate_pad_pool(m: Match, x: Value) -> Value | Decline:
    """Pad(x) by nothing, MaxPool(x) or AveragePool(x) over single elements -> x"""
    attrs = m.root.attrs
    if any(size != 1 for size in attrs.ints("kernel_shape", ()) + attrs.ints("strides", ())):
        return Decline("the kernel or the stride is not 1")
    if (pads := m.root.ints("pads")) is None or any(pads):
        return Decline("pads may not be zero")
    # Its float32 kernel, which also serves float16, turns NaN and -inf into the lowest number.
    if m.root.op == "MaxPool" and x.dtype not in (DType.DOUBLE, DType.INT8, DType.UINT8):
        return Decline("the runtime's MaxPool drops NaN")
    return x


@rule(op["Sum", "Min", "Max", "Mean", "Split"](p.x) | op.Concat(...), proves_shape=True)
def eliminate_single(m: Match) -> Value | Decline:
    """Concat, Sum, Min, Max or Mean of one input, Split into one output -> x

    Concat first loses the inputs that are empty on its axis.
    """
    if len(m.root.outputs) > 1:
        return Decline("several outputs")
    parts = m.root.operands
    if m.root.op == "Concat":
        axis = m.root.attrs.int("axis")
        parts = [part for part in parts if not _is_empty_on(part, axis)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if parts == m.root.operands:
        return Decline("several inputs")
    return m.op.Concat(*parts, **m.root.attrs)


def _is_empty_on(x: Value, axis: int) -> bool:
    shape = x.shape or ()
    return -len(shape) <= axis < len(shape) and shape[axis] == 0


# The other reductions also square, or take a logarithm or an absolute value.
@rule(op["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax", "ReduceProd"](p.x))
def eliminate_reduce(m: Match, x: Value) -> Value | Decline:
    """ReduceSum, Mean, Min, Max or Prod over axes of size 1 -> x or Squeeze(x)"""
    axes, shape = m.root.ints("axes"), x.shape
    if axes == () and m.root.attrs.int("noop_with_empty_axes", 0):
        return x
    if axes is None or shape is None or not all(-len(shape) <= a < len(shape) for a in axes):
        return Decline("the axes are unknown")
    reduced = sorted({axis % len(shape) for axis in axes or range(len(shape))})
    if any(shape[axis] != 1 for axis in reduced):
        return Decline("an axis may not have size 1")
    if m.root.op not in ("ReduceMin", "ReduceMax") and not survives_double(x):
        return Decline("the runtime rounds large integers")
    return x if m.root.attrs.int("keepdims") or not reduced else m.op.Squeeze(x, axes=reduced)
