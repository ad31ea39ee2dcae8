"""Drawing a model in Graphviz's DOT language."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from graphmill.ir.attributes import Attr
from graphmill.ir.dtypes import DType
from graphmill.ir.graph import Graph
from graphmill.ir.node import Node
from graphmill.ir.tensor import Tensor
from graphmill.ir.value import Const, Marks, Value

NodeModifier: TypeAlias = Callable[[Node], Mapping[str, str] | None]
"""Gives the DOT attributes to add to a node, or to replace ours, such as `{"color": "red"}`."""

_MAX_LINE = 80
_MAX_ELEMENTS = 8
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("&"): "&amp;"}


def to_dot(model: Graph, node_modifier: NodeModifier | None = None) -> str:
    """Bodies and local functions are clusters. An initializer is a line in each of its users."""
    drawing = _Drawing(node_modifier)
    lines = [
        f"digraph {_quote(model.name)} {{",
        'graph [fontname="Helvetica", fontsize=11, style="rounded", color="gray60"];',
        'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", '
        'fillcolor="white"];',
        'edge [fontname="Helvetica", fontsize=9];',
        *drawing.graph(model),
    ]
    for function in model.header.functions.values():
        lines += drawing.cluster(function.body, f"function {function.domain}::{function.name}")
    # An edge that stood inside a cluster would pull both its ends into it.
    return "\n".join([*lines, *drawing.edges, "}", ""])


class _Drawing:
    def __init__(self, modifier: NodeModifier | None) -> None:
        self.edges: list[str] = []
        self._modifier = modifier
        self._ids: dict[object, str] = {}

    def _id(self, thing: object) -> str:
        return self._ids.setdefault(thing, f"n{len(self._ids)}")

    def cluster(self, graph: Graph, title: str) -> Iterator[str]:
        yield f"subgraph cluster_{self._id(graph)} {{"
        yield f"label={_quote(title)};"
        yield from self.graph(graph)
        yield "}"

    def graph(self, graph: Graph) -> Iterator[str]:
        for value in graph.inputs:
            yield self._terminal(value, value, "lightblue")
        for node in graph.nodes():
            yield from self._node(node)
        for port in graph.output_ports:
            yield self._terminal(port, port.value, "palegreen")
            self._flow(port.value, port, graph)
            if graph.owner is not None:
                self._edge(port, graph.owner, {"style": "dotted"})

    def _terminal(self, thing: object, value: Value, color: str) -> str:
        label = _label([value.name, _describe(value), *_marks(value.marks)])
        return f"{self._id(thing)} {_list({'label': label, 'shape': 'oval', 'fillcolor': color})};"

    def _node(self, node: Node) -> Iterator[str]:
        lines = [node.op, node.name]
        for slot, value in enumerate(node.inputs):
            if value is not None and value in value.graph.initializers:
                lines.append(f"input {slot}: {_describe(value)}")
            elif value is not None:
                self._flow(value, node, node.graph)
        bodies = []
        for name, attr in sorted(node.attrs.entries.items()):
            if attr.items and isinstance(attr.items[0], Graph):
                bodies += [(body, name) for body in attr.items]
            else:
                lines.append(f"{name} = {_setting(attr)}")
        attributes = {"label": _label([*lines, *_marks(node.marks)])}
        if self._modifier is not None:
            attributes |= self._modifier(node) or {}
        yield f"{self._id(node)} {_list(attributes)};"
        for body, name in bodies:
            yield from self.cluster(body, name)

    def _flow(self, value: Value, target: object, graph: Graph) -> None:
        if value not in value.graph.initializers:
            attributes = {"label": _label([str(value.type), *_marks(value.marks)])}
            if value.graph is not graph:
                attributes["style"] = "dashed"
            self._edge(value.producer or value, target, attributes)

    def _edge(self, source: object, target: object, attributes: Mapping[str, str]) -> None:
        self.edges.append(f"{self._id(source)} -> {self._id(target)} {_list(attributes)};")


def _describe(value: Value) -> str:
    return _tensor(value.tensor) if isinstance(value, Const) else str(value.type)


def _tensor(tensor: Tensor) -> str:
    text = f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"
    if 0 < tensor.size <= _MAX_ELEMENTS and tensor.dtype is not DType.STRING:
        text += f" = {', '.join(map(str, tensor.array().flat))}"
    return text


def _setting(attr: Attr) -> str:
    if attr.ref:
        return f"@{attr.ref}"
    text = ", ".join(map(_item, attr.items[:_MAX_LINE]))
    return f"[{text}]" if attr.kind.is_list else text


def _item(item: object) -> str:
    if isinstance(item, Tensor):
        return _tensor(item)
    if isinstance(item, float):
        return f"{item:g}"
    return str(item) if isinstance(item, int | str) else type(item).__name__


def _marks(marks: Marks) -> list[str]:
    return [f"{key}: {json.dumps(value)}" for key, value in sorted(marks.items())]


def _label(lines: list[str]) -> str:
    half = _MAX_LINE // 2
    return "\n".join(
        line if len(line) <= _MAX_LINE else f"{line[:half]}…{line[-half:]}"
        for line in lines
        if line
    )


def _list(attributes: Mapping[str, str]) -> str:
    return f"[{', '.join(f'{_quote(key)}={_quote(text)}' for key, text in attributes.items())}]"


def _quote(text: str) -> str:
    """Graphviz reads backslashes and HTML entities, and its SVG must hold no control character."""
    legible = "".join(char if char.isprintable() or char == "\n" else "\ufffd" for char in text)
    return f'"{legible.translate(_ESCAPES)}"'
