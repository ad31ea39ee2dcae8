"""What the builders that move data share: axes, integer operands and their faults."""

from collections.abc import Iterator, Sequence

from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.ir import DType, Value

# As a bound of a Slice, these lie past either end of any axis.
MAX = 2**63 - 1
MIN = -(2**63)


def known_shape(node: Operator, slot: int) -> tuple[int | None, ...] | None:
    """None if an input's rank is unknown. Old files record that just as they record a scalar."""
    tensor = node.operand(slot)
    return tensor.shape if tensor.shape or tensor.has_rank or tensor.data is not None else None


def known_rank(node: Operator, slot: int) -> int | None:
    return None if (shape := known_shape(node, slot)) is None else len(shape)


def known_size(node: Operator, slot: int, axis: int) -> int | None:
    shape = known_shape(node, slot) or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def known_ints(node: Operator, slot: int) -> list[int] | None:
    """The flattened content of an input, if it is an integer constant."""
    values = node.constant(slot)
    if values is None or values.dtype.kind not in "iu":
        return None
    return [int(value) for value in values.ravel()]


def ints(node: Operator, slot: int) -> list[int]:
    """The content of an input that `validate` has found to be an integer constant."""
    values = known_ints(node, slot)
    assert values is not None
    return values


def index_faults(node: Operator, *slots: int) -> Iterator[str]:
    for slot in slots:
        if (dtype := node.operand(slot).dtype) not in (DType.INT32, DType.INT64):
            yield f"input {slot} is {dtype}; it must be int32 or int64"


def vector_faults(node: Operator, slot: int, length: int | None = None) -> Iterator[str]:
    """The input must be a vector of indices, of this length if one is given."""
    yield from index_faults(node, slot)
    if (shape := known_shape(node, slot)) is None:
        return
    if len(shape) != 1:
        yield f"input {slot} has rank {len(shape)}; it must be a vector"
    elif length is not None and shape[0] not in (None, length):
        yield f"input {slot} has {shape[0]} entries; it must have {length}"


def single_faults(node: Operator, *slots: int) -> Iterator[str]:
    for slot in slots:
        if any(size not in (None, 1) for size in node.operand(slot).shape):
            yield f"input {slot} must hold exactly one value"


def negative_faults(node: Operator, slot: int, what: str) -> Iterator[str]:
    if (least := min(known_ints(node, slot) or [0])) < 0:
        yield f"{what} is {least}; it must not be negative"


def axis_faults(axes: Sequence[int], rank: int | None) -> Iterator[str]:
    for axis in axes:
        if rank is not None and not -rank <= axis < rank:
            yield f"axis {axis} is out of range for rank {rank}"


def type_faults(node: Operator, *slots: int) -> Iterator[str]:
    """These inputs and all outputs must have one element type."""
    tensors = [*(node.operand(slot) for slot in slots), *node.outputs]
    if len(dtypes := dict.fromkeys(str(tensor.dtype) for tensor in tensors)) > 1:
        yield f"its data and results are {' and '.join(dtypes)}; they must share a type"
    elif tensors[0].dtype.bits < 8:
        yield f"ONNX cannot move {tensors[0].dtype} elements; quantize the tensor to 8 bits"


def scalar(g: Emitter, value: Value) -> Value:
    return value if value.rank == 0 else g.op.Reshape(value, [])


def size_of(g: Emitter, x: Value, axis: int) -> Value:
    """The size of an axis when the model runs, as a vector of one."""
    return g.op.Gather(g.op.Shape(x), [axis])


def flip(g: Emitter, x: Value, axes: Sequence[int]) -> Value:
    count = len(axes)
    return g.op.Slice(x, [-1] * count, [MIN] * count, axes, [-1] * count) if axes else x
