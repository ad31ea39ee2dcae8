"""Counting what a model holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphmill.ir.graph import Graph
from graphmill.ir.tensor import SparseTensor, Tensor
from graphmill.ir.value import Const


def count_operators(model: Graph) -> Counter[str]:
    """Bodies count, a call of a local function counts as its body, and Constant does not count."""
    functions = model.header.functions
    counted: dict[Graph, Counter[str]] = {}

    def count(graph: Graph) -> Counter[str]:
        if graph not in counted:
            counted[graph] = Counter()  # Ends a recursion, which is invalid anyway.
            total: Counter[str] = Counter()
            for node in graph.walk():
                if function := functions.get((node.domain, node.op_type, node.overload)):
                    total += count(function.body)
                elif node.op != "Constant":
                    total[node.op] += 1
            counted[graph] = total
        return counted[graph]

    return count(model)


def all_graphs(model: Graph) -> Iterator[Graph]:
    """The model's graphs, then those of its local functions."""
    yield from model.graphs()
    for function in model.header.functions.values():
        yield from function.body.graphs()


def all_tensors(model: Graph) -> Iterator[Tensor]:
    """Every tensor that a file of this model holds: initializers, defaults and attributes."""
    held: list[object] = []
    for graph in all_graphs(model):
        for value in [*graph.inputs, *graph.initializers]:
            held.append(value.tensor if isinstance(value, Const) else value.default)
        for node in graph.nodes():
            held += [item for attr in node.attrs.entries.values() for item in _tensors(attr.items)]
    for function in model.header.functions.values():
        held += [item for attr in function.attributes.values() if attr for item in attr.items]
    for item in held:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, SparseTensor):
            yield from (item.values, item.indices)


def _tensors(items: tuple[object, ...]) -> tuple[object, ...]:
    return items if items and isinstance(items[0], Tensor | SparseTensor) else ()
