"""The operators that `avoid-ops` has asked all later passes not to add."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphmill.ir import Graph, Node

MARK = "avoid_ops"
ADDS_AVOIDED = "it would add an avoided operator"


def avoided(graph: Graph) -> Sequence[str]:
    return graph.header.marks.get(MARK, ())  # type: ignore[no-any-return]


def adds_avoided(graph: Graph, added: Collection[Node], removed: Collection[Node] = ()) -> bool:
    return any(
        sum(node.op == op for node in added) > sum(node.op == op for node in removed)
        for op in avoided(graph)
    )
