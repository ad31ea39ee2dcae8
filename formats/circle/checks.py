"""Validating all the operators that an import will build, before it builds any."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from graphmill.formats.circle.builder import BuilderBase
from graphmill.formats.circle.builders.custom import UnknownCustom
from graphmill.formats.circle.emitter import describe
from graphmill.formats.circle.reading import File, Operator, Subgraph
from graphmill.formats.circle.registry import Registry
from graphmill.ir import ModelError

_MAX_NESTING = 16
_MAX_COPIED = 200_000
_REFUSED_ACTIVATIONS = {4: "TANH", 5: "SIGN_BIT"}


@dataclass(frozen=True)
class Fault:
    node: Operator
    reason: str

    def __str__(self) -> str:
        return f"{describe(self.node)}: {self.reason}"


def reachable(file: File, main: Subgraph) -> list[Subgraph]:
    """This subgraph, and all that its operators run.

    Each use of a subgraph becomes a copy, so a small file could ask for an endless model.
    """
    found, level, copied = {main: None}, Counter([main]), 0
    for _ in range(_MAX_NESTING + 1):
        below: Counter[Subgraph] = Counter()
        for subgraph, uses in level.items():
            for node in subgraph.operators:
                # The condition of a While is built twice.
                for index in node.called + node.called[: node.name == "WHILE"]:
                    below[file.subgraphs[index]] += uses
        if not below:
            return list(found)
        copied += sum(uses * (1 + len(each.operators)) for each, uses in below.items())
        if copied > _MAX_COPIED:
            raise ModelError(
                f"{file.path.name}: its control flow expands to over {_MAX_COPIED} operators"
            )
        found |= dict.fromkeys(below)
        level = below
    raise ModelError(f"{file.path.name}: its control flow nests more than {_MAX_NESTING} deep")


def interface_faults(main: Subgraph) -> Iterator[str]:
    if not main.outputs and not main.operators:
        yield f"subgraph {main.index} is empty"
    for operand in dict.fromkeys([*main.inputs, *main.outputs]):
        if operand.fault:
            yield operand.fault
        elif operand.is_resource:
            yield f"{operand} is a variable's handle, which cannot be an input or an output"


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
        yield from builder.validate(node) if isinstance(builder, UnknownCustom) else faults
        return
    handles = [each for each in [*node.inputs, *node.outputs] if each and each.is_resource]
    if handles and not builder.takes_handles:
        yield f"{handles[0]} is a variable's handle, which this operator cannot take"
        return
    yield from builder.validate(node)
    if builder.activation and not 0 <= (code := node.options.int("fused_activation_function")) <= 3:
        yield f"the fused activation {_REFUSED_ACTIVATIONS.get(code, code)} is not supported"
