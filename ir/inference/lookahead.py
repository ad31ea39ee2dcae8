"""Trying out the branches of an If on the nodes that follow it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

from graphmill.ir.dims import symbol
from graphmill.ir.inference.merging import OPEN
from graphmill.ir.inference.registry import RULES, Impossible
from graphmill.ir.node import Node
from graphmill.ir.types import UNKNOWN, Type
from graphmill.ir.value import Value

_HORIZON = 100
"""How many nodes after the If are looked at."""


def forced_condition(node: Node) -> bool | None:
    """The condition of an If, if one branch gives a rank on which a later node has to fail."""
    then, otherwise = (node.attrs.graph(f"{name}_branch").outputs for name in ("then", "else"))
    if [value.rank for value in then] == [value.rank for value in otherwise]:
        return None
    then_fails, otherwise_fails = (_Trial().fails(node, results) for results in (then, otherwise))
    return None if then_fails == otherwise_fails else otherwise_fails


class _Trial:
    """The types that hold if one branch is taken. The graph's own stay as they are."""

    def __init__(self) -> None:
        self._types: dict[Value, Type] = {}
        self._symbols = count()

    def fails(self, node: Node, results: Sequence[Value]) -> bool:
        self._assume(node.outputs, [value.type for value in results])
        try:
            self._run(islice(_after(node), _HORIZON))
        except Impossible:
            return True
        return False

    def _run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if self._types.keys().isdisjoint(node.inputs):
                continue
            if any(value.is_used for value in node.outputs):
                self._assume(node.outputs, self._infer(node))

    def _infer(self, node: Node) -> Sequence[Type]:
        inputs = [UNKNOWN if value is None else self._type(value) for value in node.inputs]
        if node.op == "If" and inputs[0].elements in ((0,), (1,)):
            taken = node.attrs.graph("then_branch" if inputs[0].elements == (1,) else "else_branch")
            self._run(taken.nodes())
            return [self._type(value) for value in taken.outputs]
        if node.bodies or node.op not in RULES:
            return ()
        try:
            types = RULES[node.op](node, *inputs)
        except Impossible:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return ()
        return (types,) if isinstance(types, Type) else types

    def _type(self, value: Value) -> Type:
        return self._types.get(value, value.type)

    def _assume(self, values: Sequence[Value], types: Sequence[Type]) -> None:
        for value, type in zip(values, types, strict=False):
            if type.shape is not None and not type.containers:
                sizes = [symbol(f"_t{next(self._symbols)}") if d == OPEN else d for d in type.shape]
                self._types[value] = replace(type, shape=tuple(sizes))


def _after(node: Node) -> Iterator[Node]:
    while node.next is not None:
        yield (node := node.next)
