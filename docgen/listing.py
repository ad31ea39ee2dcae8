"""A graph as a few lines for people. Floats are rounded, so that all machines give the same."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping

from graphmill.ir import Const, DType, Graph, Node, Tensor, Value

_MAX_ELEMENTS = 6


def listing(model: Graph, *, details: bool = False) -> str:
    """`details` adds the names, marks and merged sources of nodes, and declared types."""
    header = model.header
    lines = [f"opset {header.opset}, IR version {header.ir_version}"]
    lines += [f"metadata {key} = {text}" for key, text in header.metadata.items()]
    lines += _marks(header.marks) if details else []
    lines += _graph(model, details)
    for function in header.functions.values():
        lines += [f"function {function.domain}::{function.name}:"]
        lines += _indented(_graph(function.body, details))
    return "\n".join(lines)


def rounded(data: object) -> object:
    """JSON data with three digits in each float."""
    match data:
        case float():
            return float(f"{data:.3g}")
        case dict():
            return {key: rounded(item) for key, item in data.items()}
        case list() | tuple():
            return [rounded(item) for item in data]
    return data


def _graph(graph: Graph, details: bool) -> Iterator[str]:
    for value in graph.inputs:
        yield _noted(f"input {value.name}: {value.type}", _marks(value.marks), details)
    for value in graph.initializers:
        if isinstance(value, Const):
            line = f"const {value.name}: {_tensor(value.tensor)}"
            yield _noted(line, _marks(value.marks), details)
    for node in graph.nodes():
        yield from _node(node, details)
    for port in graph.output_ports:
        line = f"output {port.value.name}: {port.value.type}"
        yield _noted(line, [f"declared {port.declared}"] if port.declared else [], details)


def _node(node: Node, details: bool) -> Iterator[str]:
    arguments = [value.name if value else "_" for value in node.inputs]
    bodies = []
    for name, attr in sorted(node.attrs.entries.items()):
        if isinstance(attr.value, Graph):
            bodies += [f"{name}:", *_indented(_graph(attr.value, details))]
        else:
            arguments.append(f"{name}={_setting(attr.value)}")
    outputs = ", ".join(value.name or "_" for value in node.outputs)
    notes = [f'named "{node.name}"'] if node.name else []
    notes += [f"from {json.dumps(node.sources)}"] if len(node.sources) > 1 else []
    notes += _marks(node.marks) + [note for value in node.outputs for note in _value_notes(value)]
    call = f"{node.op}({', '.join(arguments)})"
    yield _noted(f"{outputs} = {call}" if outputs else call, notes, details)
    yield from _indented(bodies)


def _value_notes(value: Value) -> list[str]:
    declared = [f"declared {value.declared}"] if value.declared else []
    return [f"{value.name} {note}" for note in declared + _marks(value.marks)]


def _marks(marks: Mapping[str, object]) -> list[str]:
    return [f"{key}: {json.dumps(rounded(marks[key]), sort_keys=True)}" for key in sorted(marks)]


def _noted(line: str, notes: list[str], details: bool) -> str:
    return f"{line}  # {'; '.join(notes)}" if details and notes else line


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _setting(value: object) -> str:
    if isinstance(value, Tensor):
        return _tensor(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_setting, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _tensor(tensor: Tensor) -> str:
    text = f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"
    if 0 < tensor.size <= _MAX_ELEMENTS and tensor.dtype is not DType.STRING:
        items = tensor.array().astype(float if tensor.dtype.is_float else int).ravel().tolist()
        text += f" = {', '.join(map(_setting, items))}"
    return text
