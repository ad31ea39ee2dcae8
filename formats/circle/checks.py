"""Validating all the operators that an import will build, before it builds any."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from graphmill.formats.circle.builder import BuilderBase
from graphmill.formats.circle.builders.custom import UnknownCustom
from graphmill.formats.circle.emitter import describe
from graphmill.formats.circle.reading import File, Operator, Subgraph
from graphmill.formats.circle.registry import Registry

_MAX_VARIABLE_ELEMENTS = 1 << 28
_REFUSED_ACTIVATIONS = {4: "TANH", 5: "SIGN_BIT"}


@dataclass(frozen=True)
class Fault:
    node: Operator
    reason: str

    def __str__(self) -> str:
        return f"{describe(self.node)}: {self.reason}"


def reachable(file: File, main: Subgraph) -> list[Subgraph]:
    """This subgraph, and all that its operators run."""
    found, seen = [main], {main.index}
    for subgraph in found:
        for node in subgraph.operators:
            for index in () if node.options.fault else node.called:
                if index not in seen:
                    seen.add(index)
                    found.append(file.subgraphs[index])
    return found


def tensor_faults(subgraphs: list[Subgraph]) -> Iterator[str]:
    """Those that no operator answers for."""
    for subgraph in subgraphs:
        place = f"subgraph {subgraph.index}"
        for operand in dict.fromkeys([*subgraph.inputs, *subgraph.outputs]):
            if operand.fault:
                yield f"{place}: {operand.fault}"
            elif operand.is_resource:
                yield f"{place}: {operand}, a variable's handle, cannot be an input or an output"
    # No bytes of the file back a variable, yet its first value has to be allocated.
    variables = [each for subgraph in subgraphs for each in subgraph.tensors if each.is_variable]
    if sum(math.prod(filter(None, each.shape)) for each in variables) > _MAX_VARIABLE_ELEMENTS:
        yield f"it has more than {_MAX_VARIABLE_ELEMENTS} elements in its variable tensors"


def find_faults(subgraphs: list[Subgraph], registry: Registry) -> list[Fault]:
    return [
        Fault(node, reason)
        for subgraph in subgraphs
        for node in subgraph.operators
        for reason in _reasons(node, registry.find(node))
    ]


def summary(faults: list[Fault]) -> str:
    """One line, in which operators of a kind that fail for the same reason share an entry."""
    groups: dict[tuple[int, str, str, str], list[Fault]] = {}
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
    if faults := list(node.faults()):
        # For an unknown custom operator, the missing builder is the first thing to know.
        yield from builder.faults(node) if isinstance(builder, UnknownCustom) else faults
        return
    handles = [each for each in [*node.inputs, *node.outputs] if each and each.is_resource]
    if handles and not builder.takes_handles:
        yield f"{handles[0]} is a variable's handle, which this operator cannot take"
        return
    yield from builder.faults(node)
    if builder.activation and not 0 <= (code := node.options.int("fused_activation_function")) <= 3:
        yield f"the fused activation {_REFUSED_ACTIVATIONS.get(code, code)} is not supported"
