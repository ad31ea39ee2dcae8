"""The types that are given: those of a model's inputs, and the element types that it declares."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from graphmill.ir.dims import Dim, symbol
from graphmill.ir.tensor import SparseTensor
from graphmill.ir.types import UNKNOWN, Declared, Type
from graphmill.ir.value import Value

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph

IGNORE_INPUT_SIZES = "ignore_input_sizes"
"""The header's mark that makes the fixed sizes of the inputs count as dynamic."""
_MAX_NAME = 32


def type_inputs(model: Graph) -> None:
    """Each dynamic size gets a symbol of its own, since the runtime ignores equal names."""
    equal = set(model.header.marks.get("equal_dims", ()))
    shared: dict[str, Dim] = {}
    taken: dict[str, int] = {}

    def size(dim: int | str | None, place: str) -> Dim:
        if isinstance(dim, int) and dim >= 0 and IGNORE_INPUT_SIZES not in model.header.marks:
            return dim
        if not isinstance(dim, str):
            return _new_symbol(place, taken)
        if dim in shared:
            return shared[dim]
        new = _new_symbol(dim if re.search("[A-Za-z]", dim) else place, taken)
        return shared.setdefault(dim, new) if dim in equal else new

    for port in model.input_ports:
        value, declared = port.value, port.declared
        # The runtime does not check the shapes inside a container.
        if declared is None or declared.dims is None or declared.containers:
            value.type = without_shape(declared)
        else:
            dims = enumerate(declared.dims)
            shape = tuple(size(dim, f"{value.name}_dim{axis}") for axis, dim in dims)
            value.type = Type(declared.dtype, shape)


def _new_symbol(hint: str, taken: dict[str, int]) -> Dim:
    """`taken` holds for each name the last suffix that was tried on it."""
    stem = re.sub("[^A-Za-z0-9]+", "_", hint)[-_MAX_NAME:].strip("_")
    name = stem = stem if stem[0].isalpha() else f"dim_{stem}"
    while name in taken:
        taken[stem] += 1
        name = f"{stem}_{taken[stem]}"
    taken[name] = 1
    return symbol(name)


def without_shape(declared: Declared | None) -> Type:
    return UNKNOWN if declared is None else Type(declared.dtype, containers=declared.containers)


def declared_type(value: Value) -> Type:
    """The element type and containers that the file gives a node's output, if any."""
    ports = [port for graph in value.output_of for port in graph.ports_of(value)]
    hints = [value.declared, *(port.declared for port in ports)]
    return without_shape(next((hint for hint in hints if hint and hint.dtype), None))


def initial_type(value: Value) -> Type:
    """What is known of a value that is no constant and no input, before any inference."""
    if isinstance(value.default, SparseTensor):  # The runtime makes it dense.
        return Type(value.default.values.dtype, value.default.shape)
    return UNKNOWN
