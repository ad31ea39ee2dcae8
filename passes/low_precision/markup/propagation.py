"""Attributes that a region of the graph shares: all that holds the same integers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from graphmill.ir import Const, Graph, Node, Value
from graphmill.passes.low_precision.markup.operators import data_inputs, data_outputs
from graphmill.passes.low_precision.toolkit.attributes import (
    Groups,
    is_disabled,
    is_precision_preserved,
)
from graphmill.passes.low_precision.toolkit.dequantization import get_dequantization


@dataclass(frozen=True)
class SharedAttribute:
    name: str
    create: Callable[[Node], Any]
    """The content of the group that starts at a node's output, or None."""
    merge: Callable[[Any, Any], Any]
    crosses: Callable[[Node], bool] = is_precision_preserved
    is_about_scales: bool = False
    """Then it ends where a dequantization rescales, and at a Concat with an input that lacks it."""

    def propagate(self, model: Graph) -> Groups:
        """Start the groups and unite them, in one walk. The caller saves them."""
        groups = Groups(model, self.name)
        for node in model.walk():
            if (content := self.create(node)) is not None:
                self.add(groups, node.output, content)
            if self.crosses(node) and (inputs := self._members_before(groups, node)):
                members = inputs + data_outputs(node)
                contents = [groups[value] for value in members if value in groups]
                groups.reassign(members, reduce(self.merge, contents))
        return groups

    def add(self, groups: Groups, value: Value, content: object) -> None:
        groups[value] = self.merge(groups[value], content) if value in groups else content

    def enabled_ports(self, model: Graph, groups: Groups) -> Iterator[tuple[Value, Node, int]]:
        """Each member of a group, with each port that would read its integers."""
        for node in model.walk():
            for port, value in enumerate(node.inputs):
                member = value and self._member(groups, value)
                if member and not is_disabled(node, port):
                    yield member, node, port

    def _members_before(self, groups: Groups, node: Node) -> list[Value]:
        inputs = [value for value in data_inputs(node) if not isinstance(value, Const)]
        members = [member for value in inputs if (member := self._member(groups, value))]
        return [] if self.is_about_scales and len(members) < len(inputs) else members

    def _member(self, groups: Groups, value: Value) -> Value | None:
        if value not in groups and not self.is_about_scales:
            value = get_dequantization(value).data
        return value if value in groups else None
