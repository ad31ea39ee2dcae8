"""Names of nodes and values. In memory they are labels; only a file needs them to be unique."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph
    from graphmill.ir.node import Node
    from graphmill.ir.value import Value


class Names:
    """Hands out names that a model does not use yet."""

    def __init__(self, model: Graph) -> None:
        self._taken = {node.name for node in model.walk()}
        self._taken.update(value.name for graph in model.graphs() for value in graph.values())
        self._last_suffix: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name, suffix = hint, self._last_suffix.get(hint, 1)
        while name in self._taken or not name:
            suffix += 1
            name = f"{hint}_{suffix}"
        self._last_suffix[hint] = suffix
        self._taken.add(name)
        return name


def make_names_unique(model: Graph, spare: Callable[[Node], bool] = lambda _: False) -> int:
    """Rename each later holder of a name, across all bodies, and count the new names.

    The interface never changes, nor does a node that is spared, or its outputs.
    """
    renamed = 0
    holders = {value.name: value for value in [*model.outputs, *model.inputs]}
    node_names: set[str] = set()
    for graph in model.graphs():
        for value in graph.values():
            clashes = holders.setdefault(value.name, value) is not value
            if clashes and not (value.producer and spare(value.producer)):
                value.name, renamed = model.fresh_name(value.name), renamed + 1
        for node in graph.nodes():
            if node.name and node.name in node_names and not spare(node):
                node.name, renamed = model.fresh_name(node.name), renamed + 1
            node_names.add(node.name)
    return renamed


def names_mislead(model: Graph) -> bool:
    """Whether a file with these names would be invalid, or would mean another graph.

    Sibling bodies may share names, and an input may hide an outer value that its body ignores.
    """
    return _misleads(model, ChainMap())


def _misleads(graph: Graph, outer: ChainMap[str, Value]) -> bool:
    scope = outer.new_child()
    for value in [*graph.inputs, *graph.initializers]:
        if scope.maps[0].setdefault(value.name, value) is not value:
            return True
    for node in graph.nodes():
        if any(scope.get(value.name) is not value for value in node.operands):
            return True
        if any(_misleads(body, scope) for body in node.bodies):
            return True
        for value in node.outputs:
            if value.name and scope.setdefault(value.name, value) is not value:
                return True
    return any(scope.get(value.name) is not value for value in graph.outputs)
