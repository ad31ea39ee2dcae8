"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphmill.ir.dims import Dim, Expr, is_nonnegative, is_positive
from graphmill.ir.dtypes import DType
from graphmill.ir.inference.containers import unwrapped, wrapped
from graphmill.ir.inference.engine import assign, forget_types, refresh_shapes
from graphmill.ir.inference.interface import without_shape
from graphmill.ir.inference.merging import OPEN, either, variables_of
from graphmill.ir.inference.registry import axis_in, infers
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph, Port

_MAX_ROUNDS = 6
_MAX_GUESSING_DEPTH = 3
"""Each round over a body repeats those of the loops inside it, so deeper ones get only one."""


@infers("If")
def branch(node: Node, condition: Type) -> list[Type]:
    then, otherwise = (_results(node.attrs.graph(f"{name}_branch")) for name in ("then", "else"))
    if condition.elements in ((0,), (1,)):
        return then if condition.elements == (1,) else otherwise
    return list(map(either, then, otherwise))


@infers("Loop")
def loop(node: Node, limit: Type = UNKNOWN, condition: Type = UNKNOWN, *state: Type) -> list[Type]:
    body = node.attrs.graph("body")
    counter, flag = body.input_ports[:2]
    start = [_single(counter, DType.INT64), _single(flag, DType.BOOL), *state]
    results = _iterate(body, start, carried=range(1, len(start)))
    outer = _outer_variables(node)
    finals = list(map(either, state, results[1:]))

    count = limit.elements[0] if limit.elements else None
    starts = node.input(1) is None or condition.elements == (1,)
    runs = starts and (node.input(0) is None or (count is not None and is_positive(count)))
    completes = starts and goes_on(body)
    trips = count if completes and count is not None and is_nonnegative(count) else OPEN
    if condition.elements == (0,):
        trips = 0
    stacked = [
        _stack(_invariant(result, outer) if runs else _even_if_empty(result, port), trips, 0)
        for result, port in list(zip(results, body.output_ports, strict=True))[1 + len(state) :]
    ]
    return finals + stacked


@infers("Scan")
def scan(node: Node, *inputs: Type) -> list[Type]:
    body = node.attrs.graph("body")
    if node.opset < 9:  # Its inputs have a batch axis, and the first one holds lengths.
        results = _iterate(body, [Type(type.dtype) for type in inputs[1:]], carried=range(0))
        return [Type(result.dtype) for result in results]
    scanned = node.attrs.int("num_scan_inputs")
    if not 0 < scanned <= len(inputs):
        return []
    state = inputs[: len(inputs) - scanned]
    trips: Dim = OPEN
    slices = []
    axes = node.attrs.ints("scan_input_axes", [0] * scanned)
    for type, axis in zip(inputs[len(state) :], axes, strict=True):
        shape = type.shape
        if shape is not None:
            axis = axis_in(len(shape), axis)
            trips, shape = shape[axis], shape[:axis] + shape[axis + 1 :]
        slices.append(Type(type.dtype, shape))
    results = _iterate(body, [*state, *slices], carried=range(len(state)))
    outer = _outer_variables(node)
    axes = node.attrs.ints("scan_output_axes", [0] * (len(results) - len(state)))
    # The runtime rejects a Scan without iterations.
    stacked = [
        _stack(_invariant(result, outer), trips, axis)
        for result, axis in zip(results[len(state) :], axes, strict=True)
    ]
    return [*map(either, state, results), *stacked]


@infers("SequenceMap")
def map_sequence(node: Node, *inputs: Type) -> list[Type]:
    items = [unwrapped("sequence", type) for type in inputs]
    results = _iterate(node.attrs.graph("body"), items, carried=range(0))
    outer = _outer_variables(node)
    return [wrapped("sequence", _invariant(result, outer)) for result in results]


def _results(body: Graph) -> list[Type]:
    refresh_shapes(body)
    return [value.type for value in body.outputs]


def _iterate(body: Graph, start: Sequence[Type], carried: range) -> list[Type]:
    """The body's results, given its first inputs. Its first results feed the `carried` ones."""
    if any(value.type != UNKNOWN for value in body.inputs):
        # What was proved of the carried values still holds, and proving it again makes new symbols.
        for slot, (value, type) in enumerate(zip(body.inputs, start, strict=True)):
            if slot not in carried:
                assign(value, type)
        return _results(body)

    assumed = [
        type if type.dtype else without_shape(port.declared)
        for type, port in zip(start, body.input_ports, strict=True)
    ]
    symbols = body.header.symbols
    rounds = _MAX_ROUNDS if _loops_around(body) <= _MAX_GUESSING_DEPTH else 0
    while True:  # Each round but the last gives up a fact.
        if (rounds := rounds - 1) < 0:
            for slot in carried:
                assumed[slot] = Type(assumed[slot].dtype, containers=assumed[slot].containers)
        for value, type in zip(body.inputs, assumed, strict=True):
            assign(value, type)
        results = _results(body)
        widened = list(assumed)
        for slot, result in zip(carried, results, strict=False):
            widened[slot] = either(assumed[slot], result)
        if widened == assumed or rounds < 0:
            return results
        assumed, body.header.symbols = widened, symbols
        forget_types(body)


def _loops_around(body: Graph) -> int:
    count = 0
    while (owner := body.owner) is not None:
        count, body = count + (owner.op != "If"), owner.graph
    return count


def _single(port: Port, dtype: DType) -> Type:
    """The runtime makes the counter and the condition scalars or vectors, as they are declared."""
    dims = port.declared.dims if port.declared else None
    return Type(dtype, None if dims is None else (1,) if dims else ())


def goes_on(body: Graph) -> bool:
    """Whether a Loop's body never ends it. The runtime obeys the body even without a condition."""
    value = body.outputs[0]
    while (copy := value.produced_by("Identity")) is not None:
        value = copy.operands[0]
    return value.elements == (1,) or value is body.inputs[1]


def _outer_variables(node: Node) -> set[str]:
    return {name for value in node.reads() for name in variables_of(value.type)}


def _invariant(type: Type, outer: set[str]) -> Type:
    """Without the sizes that mean something else in each iteration."""

    def is_local(dim: Dim) -> bool:
        return isinstance(dim, Expr) and any(name[0] == "_" for name in dim.variables - outer)

    return replace(type, shape=type.shape and tuple(OPEN if is_local(d) else d for d in type.shape))


def _even_if_empty(type: Type, port: Port) -> Type:
    """Without iterations the runtime goes by the declared shape, with 0 for what is dynamic."""
    dims = port.declared.dims if port.declared else None
    if type.shape is None or dims is None or len(dims) != len(type.shape):
        return Type(type.dtype)
    pairs = zip(type.shape, dims, strict=True)
    return Type(type.dtype, tuple(dim if dim == declared else OPEN for dim, declared in pairs))


def _stack(type: Type, trips: Dim, axis: int) -> Type:
    if type.shape is None:
        return Type(type.dtype)
    axis = axis_in(len(type.shape) + 1, axis)
    return Type(type.dtype, (*type.shape[:axis], trips, *type.shape[axis:]))
