"""What an operator demands of the inputs that it knows by name, and onnxruntime of their types."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import TypeAlias

from graphmill.formats.circle.reading import Operand, Operator
from graphmill.ir import DType

Names: TypeAlias = Mapping[int, str]
"""What a message calls the input at each position. Checks pass over those that are absent."""
Sizes: TypeAlias = Sequence[int | None]

NONE, TANH = 0, 4
"""The schema's activations, where the option is no fused activation."""


def present(node: Operator, names: Names) -> Iterator[str]:
    for index, name in names.items():
        if not node.input(index):
            yield f"input {index} ({name}) is absent"


def of_type(node: Operator, names: Names, *dtypes: DType) -> Iterator[str]:
    for label, found in _labelled(node, names):
        if found.dtype not in dtypes:
            yield f"{label} is {found.dtype}; it must be {' or '.join(map(str, dtypes))}"


def real(node: Operator, names: Names) -> Iterator[str]:
    """Demand values that `Emitter.input` gives as float32."""
    for label, found in _labelled(node, names):
        if found.dtype is not DType.FLOAT and found.quantization is None:
            yield f"{label} is {found.dtype}; it must be float or quantized"


def single(node: Operator, names: Names) -> Iterator[str]:
    for label, found in _labelled(node, names):
        if not fits(found.shape, [1] * found.rank):
            yield f"{label} is {spelled(found.shape)}; it must be one number"


def shaped(node: Operator, names: Names, *shapes: Sizes) -> Iterator[str]:
    for label, found in _labelled(node, names):
        if not any(fits(found.shape, shape) for shape in shapes):
            wanted = " or ".join(map(spelled, shapes))
            yield f"{label} is {spelled(found.shape)}; it must be {wanted}"


def holds(node: Operator, names: Names, batch: int | None, size: int) -> Iterator[str]:
    """Demand float variables, in any shape, with `size` elements for each sample."""
    yield from of_type(node, names, DType.FLOAT)
    for label, found in _labelled(node, names):
        if not found.is_variable:
            yield f"{label} must be a variable tensor"
        elif None not in found.shape:
            count = prod(length or 0 for length in found.shape)
            if count % size or batch not in (None, count // size):
                yield f"{label} is {spelled(found.shape)}; it must be {spelled([batch, size])}"


def fits(shape: Sizes, wanted: Sizes) -> bool:
    """Whether two shapes can be equal. None is a size that can be any."""
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(a is None or b is None or a == b for a, b in pairs)


def spelled(shape: Sizes) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def _labelled(node: Operator, names: Names) -> Iterator[tuple[str, Operand]]:
    for index, name in names.items():
        if found := node.input(index):
            yield f"input {index} ({name})", found
