"""Finding the sizes that must be positive or equal, because some node fails otherwise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from math import gcd
from operator import and_
from typing import TYPE_CHECKING

from graphmill.ir import dims
from graphmill.ir.dims import Dim, Expr, Shape
from graphmill.ir.inference.facts import EQUAL_SIZES, POSITIVE_SIZES, is_positive_given, simplest
from graphmill.ir.inference.merging import obscurity
from graphmill.ir.node import Node

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph

_POOLS = ("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool")
_TELLING = {"Reshape", "Concat", "MatMul", "Gemm", "Conv", "Gather", "Slice", *_POOLS}


def telling_nodes(model: Graph) -> list[Node]:
    """The nodes that limit sizes and take part in every run."""
    needed, nodes = set(model.outputs), []
    for node in reversed(model.nodes()):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads())
            if node.op in _TELLING and node.operands:
                nodes.append(node)
    return nodes[::-1]


def learn_facts(model: Graph, nodes: Sequence[Node]) -> bool:
    """Add what these nodes force to the header. True if more sizes are equal than before."""
    marks = model.header.marks
    nodes = [node for node in nodes if _is_typed_and_dynamic(node)]
    sure = {text for node in nodes for size in _positive_sizes(node) for text in _factors(size)}
    if sure:
        marks[POSITIVE_SIZES] = sorted(sure.union(marks.get(POSITIVE_SIZES, ())))
    # ONNX forbids a 0 beside -1 under `allowzero` too, but the runtime lets it pass. That is
    # enough to equate sizes, and not enough to let a rule make such a run fail.
    lawful = sure | {
        text for node in nodes for size in _beside_rest(node) for text in _factors(size)
    }
    equal: dict[str, str] = dict(marks.get(EQUAL_SIZES, {}))
    known = len(equal)
    for left, right in dict.fromkeys(pair for node in nodes for pair in _equations(node, lawful)):
        difference = simplest(left, equal) - simplest(right, equal)
        if isinstance(difference, Expr):
            equal.update(_solve(_cancelled(difference, lawful)))
    if equal:
        marks[EQUAL_SIZES] = equal
    return len(equal) > known


def _is_typed_and_dynamic(node: Node) -> bool:
    shapes = [value.shape for value in (*node.operands, node.output)]
    if not all(shapes[: 2 if node.op == "MatMul" else 1]):  # Scalars would be an invalid model.
        return False
    return None not in shapes and any(dims.static(shape) is None for shape in shapes)


def _positive_sizes(node: Node) -> Shape:
    shape = node.operands[0].shape or ()
    if node.op == "Reshape" and not node.attrs.int("allowzero", 0):
        return _beside_rest(node)
    if node.op in _POOLS:  # With an empty batch, the runtime checks nothing.
        return shape[1:] if dims.is_positive(shape[0]) else ()
    if node.op == "Conv":  # Padding makes even an empty input do, so only the result tells.
        return (node.output.shape or ())[2:]
    if node.op == "Gather" and node.operands[-1].ints():
        return shape[node.attrs.int("axis") :][:1]
    return ()


def _beside_rest(node: Node) -> Shape:
    """The sizes of a Reshape's result that stand beside a -1."""
    target = node.operands[-1].elements or ()
    if node.op != "Reshape" or -1 not in target:
        return ()
    pairs = zip(node.output.shape or (), target, strict=False)
    return tuple(size for size, entry in pairs if entry != -1)


def _factors(size: Dim) -> Iterator[str]:
    """A size, and those that make it 0 if they are."""
    if isinstance(size, int):
        return
    yield str(size)
    if dims.name_of(size):
        for part in dims.arguments(size, "broadcast") or dims.arguments(size, "min"):
            yield from _factors(part)
    else:
        for name in _shared_symbols(size):
            yield from _factors(dims.symbol(name))


def _equations(node: Node, positive: set[str]) -> Iterator[tuple[Dim, Dim]]:
    shapes, result = [value.shape or () for value in node.operands], node.output.shape or ()
    if node.op == "Reshape":
        yield dims.product(shapes[0]), dims.product(result)
    elif node.op == "MatMul":
        yield shapes[0][-1], shapes[1][-2:][0]
    elif node.op == "Gemm" and len(shapes) > 1 and len(shapes[0]) == len(shapes[1]) == 2:
        first, second = (bool(node.attrs.int(name)) for name in ("transA", "transB"))
        yield shapes[0][not first], shapes[1][second]
    elif node.op == "Slice":  # x[:-1] has max(1, n) - 1 elements.
        for size in shapes[0]:
            if size not in result and is_positive_given(size, positive.__contains__):
                yield dims.maximum(size, 1), size
    elif node.op == "Concat" and all(len(shape) == len(result) for shape in shapes):
        axis = node.attrs.int("axis") % len(result)
        for shape in shapes:  # The runtime skips an input that is empty along the axis.
            if is_positive_given(shape[axis], positive.__contains__):
                yield from (
                    pair for at, pair in enumerate(zip(shape, result, strict=True)) if at != axis
                )


def _shared_symbols(dim: Expr) -> Counter[str]:
    return reduce(and_, (Counter(names) for names, _ in dim.terms))


def _cancelled(zero: Expr, positive: set[str]) -> Dim:
    """Something that is 0, without those of its factors that are not."""
    shared = map(dims.symbol, _shared_symbols(zero).elements())
    divisor = dims.product(s for s in shared if is_positive_given(s, positive.__contains__))
    return dims.exact_quotient(zero, divisor * gcd(*(factor for _, factor in zero.terms))) or zero


def _solve(zero: Dim) -> dict[str, str]:
    """The most obscure symbol in terms of the rest, if that is simpler and still dynamic."""
    if isinstance(zero, int):
        return {}
    lone = [(names[0], sign) for names, sign in zero.terms if len(names) == 1 and sign in (1, -1)]
    if not lone:
        return {}
    name, sign = max(lone, key=lambda term: _rank(dims.symbol(term[0])))
    unknown = dims.symbol(name)
    rest = unknown - zero * sign
    if isinstance(rest, int) or any(factor < 0 for _, factor in rest.terms):
        return {}
    if any(name in names for names, _ in rest.terms) or _rank(rest) > _rank(unknown):
        return {}
    # A size of an input stays a plain symbol.
    return {name: str(rest)} if obscurity(unknown) > 1 or dims.name_of(rest) else {}


def _rank(dim: Dim) -> tuple[int, int, str]:
    return obscurity(dim), len(text := str(dim)), text
