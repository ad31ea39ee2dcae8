"""Reading constants a piece at a time, also where they are stored in another type."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphmill.ir import Array, Const, Node, Tensor, Value
from graphmill.passes import Decline
from graphmill.passes.pruning.channels import shape_of
from graphmill.runtime.evaluate import evaluate

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def is_stored(value: Value | None) -> bool:
    """Whether this is a constant, or one behind Casts and quantizers that are not blocked."""
    while value is not None and not isinstance(value, Const):
        node = value.produced_by("Cast", *QUANTIZERS)
        if node is None or not has_plain_parameters(node):
            return False
        value = node.operands[0]
    return value is not None and value.size > 0


def has_plain_parameters(node: Node) -> bool:
    return all(isinstance(one, Const) and len(one.shape) <= 1 for one in node.operands[1:]) and (
        not node.attrs.int("block_size", 0)
    )


def quantized_axis(node: Node) -> int | None:
    """The axis along which the scales of a quantizer differ."""
    if node.op not in QUANTIZERS or shape_of(node.operands[1]) in ((), (1,)):
        return None
    return node.attrs.int("axis", 1) % len(shape_of(node.operands[0]))


def pieces_of(value: Value) -> Iterator[tuple[slice, Array]]:
    """A stored value in consecutive pieces along axis 0, each with its range."""
    if isinstance(value, Const):
        yield from value.tensor.rows()
        return
    node = value.producer
    if node is None:
        raise Decline("the weights are not constant")
    data, *parameters = node.operands
    for rows, piece in pieces_of(data):
        inputs = {one: one.tensor for one in parameters if isinstance(one, Const)}
        if quantized_axis(node) == 0:
            inputs = {one: Tensor.of(tensor.array()[rows]) for one, tensor in inputs.items()}
        yield rows, evaluate(node, inputs | {data: Tensor.of(piece)})[value].array()


def array_of(value: Value) -> Array:
    pieces = [piece for _, piece in pieces_of(value)]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
