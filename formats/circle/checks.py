"""Validating all the operators that an import will build, before it builds any."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graphmill.formats.circle.builder import BuilderBase
from graphmill.formats.circle.emitter import describe
from graphmill.formats.circle.reading import File, Operator, Subgraph
from graphmill.formats.circle.registry import Registry
from graphmill.ir import ModelError

_REFUSED_ACTIVATIONS = {4: "TANH", 5: "SIGN_BIT"}


@dataclass(frozen=True)
class Fault:
    node: Operator
    reason: str

    def __str__(self) -> str:
        return f"{describe(self.node)}: {self.reason}"


def reachable(file: File, main: Subgraph, registry: Registry) -> list[Subgraph]:
    """This subgraph, and all that its operators run."""
    found, seen = [main], {main.index}
    for subgraph in found:
        for node in subgraph.operators:
            builder = registry.find(node)
            for index in builder.subgraphs(node) if builder else ():
                if index not in seen and 0 <= index < len(file.subgraphs):
                    seen.add(index)
                    found.append(file.subgraphs[index])
    return found


def find_faults(subgraphs: list[Subgraph], registry: Registry) -> list[Fault]:
    return [
        Fault(node, reason)
        for subgraph in subgraphs
        for node in subgraph.operators
        for reason in _reasons(node, registry.find(node))
    ]


def summary(faults: list[Fault]) -> str:
    """One line, in which operators of a kind that fail for the same reason share an entry."""
    groups: dict[tuple[int, str, str | None, str], list[Fault]] = {}
    for fault in faults:
        node = fault.node
        key = node.subgraph.index, node.name, node.custom_name, fault.reason
        groups.setdefault(key, []).append(fault)
    entries = []
    for first, *others in groups.values():
        also = ", ".join(str(fault.node.index) for fault in others)
        entries.append(f"{first} (also at {also})" if others else str(first))
    count = len({(fault.node.subgraph.index, fault.node.index) for fault in faults})
    return f"{count} operator{'s' * (count > 1)} cannot be imported: {'; '.join(entries)}"


def _reasons(node: Operator, builder: BuilderBase | None) -> Iterator[str]:
    if builder is None:
        yield "this operator is not supported"
        return
    try:
        yield from builder.validate(node)
        if builder.activation and not 0 <= (code := _activation(node)) <= 3:
            yield f"the fused activation {_REFUSED_ACTIVATIONS.get(code, code)} is not supported"
    except ModelError as error:  # Options and constants are read only when they are asked for.
        yield str(error)


def _activation(node: Operator) -> int:
    return node.options.int("fused_activation_function")
