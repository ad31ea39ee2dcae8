"""Sequences and optionals. A size in their type holds for every tensor inside, or is OPEN."""

from __future__ import annotations

from functools import reduce

from graphmill.ir.dtypes import DType
from graphmill.ir.inference.interface import without_shape
from graphmill.ir.inference.merging import OPEN, either
from graphmill.ir.inference.registry import axis_in, infers
from graphmill.ir.inference.views import with_size
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type


def wrapped(container: str, type: Type) -> Type:
    """UNKNOWN may be a container itself, so nothing is known about what wraps it either."""
    if not type.dtype:
        return UNKNOWN
    return Type(type.dtype, type.shape, containers=(container, *type.containers))


def unwrapped(container: str, type: Type) -> Type:
    if type.containers[:1] != (container,):
        return type
    return Type(type.dtype, type.shape, containers=type.containers[1:])


@infers("SequenceEmpty")
def empty_sequence(node: Node) -> Type:
    return wrapped("sequence", Type(DType(node.attrs.int("dtype", DType.FLOAT))))


@infers("SequenceConstruct")
def construct_sequence(node: Node, *tensors: Type) -> Type:
    return wrapped("sequence", reduce(either, tensors))


@infers("SequenceInsert")
def insert_into_sequence(node: Node, sequence: Type, tensor: Type, *_: Type) -> Type:
    return either(sequence, wrapped("sequence", tensor))


@infers("SequenceErase")
def erase_from_sequence(node: Node, sequence: Type, *_: Type) -> Type:
    return sequence


@infers("SequenceAt")
def read_sequence(node: Node, sequence: Type, position: Type) -> Type:
    return unwrapped("sequence", sequence)


@infers("SequenceLength")
def sequence_length(node: Node, sequence: Type) -> Type:
    return Type(DType.INT64, ())


@infers("SplitToSequence")
def split_to_sequence(node: Node, x: Type, *_: Type) -> Type:
    lengths, keepdims = node.input(1), node.attrs.int("keepdims")
    if not keepdims and lengths is not None and lengths.rank != 1:
        # The specification ignores keepdims beside any lengths, the runtime only beside a list.
        return wrapped("sequence", Type(x.dtype))
    sizes = [OPEN] if lengths is not None else [1] * keepdims
    shape = x.shape and with_size(x.shape, node.attrs.int("axis"), *sizes)
    return wrapped("sequence", Type(x.dtype, shape))


@infers("ConcatFromSequence")
def concat_sequence(node: Node, sequence: Type) -> Type:
    shape, axis = sequence.shape, node.attrs.int("axis")
    if shape is not None and node.attrs.int("new_axis"):
        axis = axis_in(len(shape) + 1, axis)
        return Type(sequence.dtype, (*shape[:axis], OPEN, *shape[axis:]))
    return Type(sequence.dtype, shape and with_size(shape, axis, OPEN))


@infers("Optional")
def make_optional(node: Node, content: Type = UNKNOWN) -> Type:
    if node.input(0) is None:
        content = without_shape(node.attrs["type"])
    return wrapped("optional", content)


@infers("OptionalGetElement")
def read_optional(node: Node, optional: Type) -> Type:
    return unwrapped("optional", optional)


@infers("OptionalHasElement")
def has_element(node: Node, *_: Type) -> Type:
    return Type(DType.BOOL, ())
