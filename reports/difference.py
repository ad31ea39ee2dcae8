"""What `graphmill diff` says of two models."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from rich.text import Text

from graphmill.formats.import_options import ImportOptions
from graphmill.formats.reading import read_source
from graphmill.ir import Const, Graph, Node, Tensor
from graphmill.ir.attributes import AttrKind, Attrs
from graphmill.ir.census import all_graphs
from graphmill.passes.interface.shapes import SetInputShapes
from graphmill.reports import figures
from graphmill.reports.description import Description, PortFacts, abridged, describe
from graphmill.reports.terminal import Terminal, cell

_LISTED = 10
_LONGEST_CHANGE = 100
"""Longer sides stand one above the other, where they are easier to compare."""


class Change(BaseModel):
    """None on the side that lacks the name."""

    name: str
    a: str | None
    b: str | None


class Difference(BaseModel):
    a: Description
    b: Description
    inputs: list[Change]
    outputs: list[Change]
    metadata: list[Change]
    weights: list[Change]
    """By name. Each side is the type, the shape and the start of the bytes' digest."""
    renamed_weights: dict[str, str]
    """From a name that only A has to one that only B has, where the tensors are the same."""
    nodes: list[Change]
    """Those that have a name, in all graphs and functions."""


@dataclass(frozen=True)
class _Item:
    text: str
    key: Hashable = None
    """What else must be equal, where the text is abridged."""


def compare_models(a: Path, b: Path, sizes: SetInputShapes, reading: ImportOptions) -> Difference:
    """Raises ModelError."""
    old, new = (read_source(path, reading, infer=False) for path in (a, b))
    weights = _changes(dict(_weights(old)), dict(_weights(new)))
    nodes = _changes(dict(_nodes(old)), dict(_nodes(new)))
    renamed = _renamed(weights)
    moved = {*renamed, *renamed.values()}
    first, second = describe(a, old, sizes), describe(b, new, sizes)
    return Difference(
        a=first,
        b=second,
        inputs=_port_changes(first.inputs, second.inputs),
        outputs=_port_changes(first.outputs, second.outputs),
        metadata=_changes(_metadata(first), _metadata(second)),
        weights=[change for change in weights if change.name not in moved],
        renamed_weights=renamed,
        nodes=nodes,
    )


def print_difference(terminal: Terminal, difference: Difference) -> None:
    a, b = difference.a, difference.b
    facts = [
        [cell(label), cell(old), cell(new, "" if old == new else "yellow")]
        for (label, old), new in zip(_facts(a).items(), _facts(b).values(), strict=True)
    ]
    terminal.table(("", f"A: {a.name}", f"B: {b.name}"), facts)
    operators = [
        [cell(name), cell(old), cell(new), cell(f"{new - old:+}")]
        for name in a.operators | b.operators
        if (old := a.operators.get(name, 0)) != (new := b.operators.get(name, 0))
    ]
    if operators:
        terminal.lines([Text()])
        terminal.table(("Operator", "A", "B", "Change"), operators, right=(1, 2, 3))
    sections = {
        "Inputs": difference.inputs,
        "Outputs": difference.outputs,
        "Metadata": difference.metadata,
        "Weights": difference.weights,
        "Named nodes": difference.nodes,
    }
    terminal.lines([Text()])
    for title, changes in sections.items():
        renamed = len(difference.renamed_weights) if title == "Weights" else 0
        terminal.lines(list(_section(title, changes, renamed, terminal.arrow)))


def _section(title: str, changes: list[Change], renamed: int, arrow: str) -> Iterator[Text]:
    groups = {
        ("changed", "~", "yellow"): [c for c in changes if c.a is not None and c.b is not None],
        ("only in A", "-", "red"): [c for c in changes if c.b is None],
        ("only in B", "+", "green"): [c for c in changes if c.a is None],
    }
    counts = [f"{len(group)} {what}" for (what, _, _), group in groups.items() if group]
    counts += [f"{renamed} renamed"] * bool(renamed)
    yield cell(f"{title}: ", "bold") + cell(", ".join(counts) or "the same")
    for (_, sign, style), group in groups.items():
        for change in group[:_LISTED]:
            sides = [abridged(side) for side in (change.a, change.b) if side is not None]
            head, line = cell(f"  {sign} {change.name}", style), f" {arrow} ".join(sides)
            if len(sides) == 1 or len(line) <= _LONGEST_CHANGE:
                yield head + cell(f": {line}")
            else:
                yield from (head, cell(f"      A: {sides[0]}"), cell(f"      B: {sides[1]}"))
        if len(group) > _LISTED:
            yield cell(f"  {sign} and {len(group) - _LISTED} more; --json has them all", "dim")


def _facts(model: Description) -> dict[str, object]:
    return {
        "Size": figures.size(model.bytes),
        "IR version": model.ir_version,
        "Opsets": ", ".join(f"{domain} {version}" for domain, version in model.opsets.items()),
        "Nodes": model.nodes,
        "Parameters": f"{model.parameters:,}",
        "MACs": str(model.macs),
    }


def _changes(old: Mapping[str, _Item], new: Mapping[str, _Item]) -> list[Change]:
    pairs = ((name, old.get(name), new.get(name)) for name in {**old, **new})
    return [
        Change(name=name, a=a.text if a else None, b=b.text if b else None)
        for name, a, b in pairs
        if a != b
    ]


def _port_changes(old: list[PortFacts], new: list[PortFacts]) -> list[Change]:
    """Some callers go by position, so the order of the names that both have counts too."""
    a, b = (
        {port.name: _Item(f"{port.type}{', has a default' * port.has_default}") for port in ports}
        for ports in (old, new)
    )
    first, second = (", ".join(name for name in x if name in y) for x, y in ((a, b), (b, a)))
    return _changes(a, b) + [Change(name="(order)", a=first, b=second)] * (first != second)


def _metadata(model: Description) -> dict[str, _Item]:
    fields = {"(producer)": model.producer, "(doc)": model.doc}
    entries = {name: text for name, text in fields.items() if text} | model.metadata
    return {name: _Item(text) for name, text in entries.items()}


def _weights(model: Graph) -> Iterator[tuple[str, _Item]]:
    """The largest come first, since only a few are printed."""
    tensors = [
        (value.name, tensor)
        for graph in all_graphs(model)
        for value in graph.values()
        if isinstance(tensor := value.tensor if isinstance(value, Const) else value.default, Tensor)
    ]
    for name, tensor in sorted(tensors, key=lambda pair: -pair[1].nbytes):
        yield name, _Item(_tensor_text(tensor), tensor.key())


def _tensor_text(tensor: Tensor) -> str:
    return f"{tensor.dtype}[{','.join(map(str, tensor.shape))}] #{tensor.payload.digest[:16]}"


def _renamed(weights: list[Change]) -> dict[str, str]:
    added = {change.b: change.name for change in weights if change.a is None}
    return {c.name: added.pop(c.a) for c in weights if c.b is None and c.a in added}


def _nodes(model: Graph) -> Iterator[tuple[str, _Item]]:
    for graph in all_graphs(model):
        for node in graph.nodes():
            if node.name and node.op != "Constant":  # Those count as weights.
                yield node.name, _node_item(node)


def _node_item(node: Node) -> _Item:
    """The nodes of bodies are compared under their own names."""
    entries = sorted(node.attrs.entries.items())
    plain = {name: attr for name, attr in entries if attr.kind.item is not AttrKind.GRAPH}
    attrs = ", ".join(
        f"{name}={_tensor_text(attr.value) if isinstance(attr.value, Tensor) else attr.value}"
        for name, attr in plain.items()
    )
    inputs = ", ".join(value.name if value else "" for value in node.inputs)
    outputs = ", ".join(value.name for value in node.outputs)
    text = f"{outputs} = {node.op}{f'<{attrs}>' * bool(attrs)}({inputs})"
    return _Item(text, Attrs(plain, {}).key())
