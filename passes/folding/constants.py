"""Putting results into a model as initializers, as a rule of its main graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from graphmill.ir import Const, DType, Graph, Node, Tensor, Value
from graphmill.passes.framework.base import PassBase
from graphmill.passes.framework.context import FREE_GROWTH

_Kind: TypeAlias = tuple[DType, tuple[int, ...]]


class Constants:
    """Large results that are equal, to each other or to an initializer, are stored once."""

    def __init__(self, model: Graph, author: PassBase) -> None:
        self._model = model
        self._author = author
        self._large: dict[_Kind, list[Const]] = defaultdict(list)
        self._unread: dict[_Kind, list[Const]] = defaultdict(list)
        """A constant is hashed only once a result of its type and shape is looked up."""
        self._by_content: dict[Hashable, list[Const]] = defaultdict(list)
        for value in model.initializers:
            if isinstance(value, Const):
                self._index(value)

    def has_alike(self, dtype: DType, shape: tuple[int, ...]) -> bool:
        """Whether there is a large initializer of this type and shape."""
        alike = self._large[dtype, shape]
        while alike and alike[-1] not in self._model.initializers:
            alike.pop()
        return bool(alike)

    def equal_to(self, tensor: Tensor) -> Const | None:
        if not self.has_alike(tensor.dtype, tensor.shape):
            return None
        held = self._model.initializers
        for value in self._unread.pop((tensor.dtype, tensor.shape), ()):
            if value in held:
                self._by_content[value.tensor.key()].append(value)
        return next((value for value in self._by_content[tensor.key()] if value in held), None)

    def hoist(self, node: Node, value: Const) -> None:
        """Turn a Constant node into an initializer. Its users keep the value, and stay inferred."""
        value.name = self._name_for(value)
        node.graph.remove(node)
        if value.is_used:
            value.producer, value.graph = None, self._model
            value.tensor = replace(value.tensor, name="")
            self._model.initializers[value] = None
            self._index(value)
        self._author.context.recorder.fire(self._author.name)

    def replace(self, node: Node, results: Mapping[Value, Tensor | Const]) -> None:
        """The node stays if it has another output that is used."""
        values = [
            self._constant(old, results[old]) if old in results else None for old in node.outputs
        ]
        node.graph.replace(node, values, by=self._author)
        self._author.context.recorder.fire(self._author.name)

    def localize(self, node: Node) -> bool:
        """Bring the weights that a body dequantizes into that body, unless large and shared.

        The runtime fuses them into a MatMul, and fails to load if they lie in an outer graph.
        """
        body, moved = node.graph, False
        if not _dequantizes_in_body(node) or not isinstance(node.input(0), Const):
            return False
        for old in dict.fromkeys(node.operands):
            if not isinstance(old, Const) or old.graph is body or old.producer:
                continue
            users = [user for user in old.users if user.graph is body]
            shared = old.is_output or any(user.graph is not body for user in old.users)
            if shared and old.tensor.nbytes > FREE_GROWTH:
                continue
            new = Const(body, body.fresh_name(old.name) if shared else old.name, old.tensor)
            new.marks = dict(old.marks)
            body.initializers[new] = None
            for user in users:
                user.set_inputs([new if value is old else value for value in user.inputs])
            if not shared:
                del old.graph.initializers[old]
            moved = True
        if moved:
            self._author.context.recorder.fire(self._author.name)
        return moved

    def _constant(self, old: Value, result: Tensor | Const) -> Const:
        if isinstance(result, Const):
            return result
        may_share = not any(map(_dequantizes_in_body, old.users))
        if may_share and (equal := self.equal_to(result)) is not None:
            return equal
        new = self._model.constant(result, old.name)
        if not old.is_output:  # An output hands its name on as it is replaced.
            new.name, old.name = self._name_for(old), new.name
        new.marks = dict(old.marks)
        self._index(new)
        return new

    def _name_for(self, value: Value) -> str:
        """All bodies see an initializer, and those may have a value of this name already."""
        is_interface = value.is_output and value.graph is self._model
        if is_interface or self._holders[value.name] <= 1:
            return value.name
        return self._model.fresh_name(value.name)

    @cached_property
    def _holders(self) -> Counter[str]:
        return Counter(value.name for graph in self._model.graphs() for value in graph.values())

    def _index(self, value: Const) -> None:
        if value.tensor.nbytes > FREE_GROWTH:
            self._large[value.dtype, value.shape].append(value)
            self._unread[value.dtype, value.shape].append(value)


def _dequantizes_in_body(node: Node) -> bool:
    return node.op == "DequantizeLinear" and node.graph.owner is not None
