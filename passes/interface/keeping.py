"""Tensors that other tools address by name.

While passes run, each is read by a node without outputs. Such a node is never dead, no rule knows
it, and unlike an extra output it can stand in a body. It follows its value through all rewrites.
"""

from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase

from graphmill.ir import Const, Graph, Node, Value
from graphmill.ir.editing import can_copy
from graphmill.passes import ModelPass, PassProperty, PassRefused, register
from graphmill.passes.interface.names import nearest

_DOMAIN = "graphmill.keep"


@register
@dataclass(kw_only=True)
class KeepTensors(ModelPass):
    """Protect tensors from the passes that follow. `release-tensors` must end those."""

    properties = PassProperty.ESSENTIAL

    patterns: tuple[str, ...]
    """Names, or globs of names."""

    def run_on_model(self, model: Graph) -> bool:
        values = [value for graph in model.graphs() for value in graph.values()]
        kept: dict[Value, None] = {}
        for pattern in self.patterns:
            found = [v for v in values if v.name == pattern or fnmatchcase(v.name, pattern)]
            if not found:
                hint = nearest(pattern, (value.name for value in values))
                self.context.recorder.note(f'the model has no tensor "{pattern}" to keep; {hint}')
            kept |= dict.fromkeys(found)
        for output in model.outputs:  # It keeps its name and its values anyway.
            kept.pop(output, None)
        if not kept:
            return False
        model.header.opsets[_DOMAIN] = 1
        for value in kept:
            _hold(value, value.name)
        for graph in dict.fromkeys(value.graph for value in kept):
            while graph.owner is not None:  # Or the body would go if nothing used its results.
                for value in [value for value in graph.owner.outputs if value.name][:1]:
                    _hold(value, "")
                graph = graph.owner.graph
        return True


@register
@dataclass(kw_only=True)
class ReleaseTensors(ModelPass):
    """End the protection of `keep-tensors`, and give each of its tensors its name back."""

    properties = PassProperty.ESSENTIAL

    def run_on_model(self, model: Graph) -> bool:
        holders = [node for node in model.walk() if node.domain == _DOMAIN]
        named = [(node, name) for node in holders if (name := node.metadata["name"])]
        settled = {node.operands[0] for node, name in named if node.operands[0].name == name}
        settled.update(model.inputs, model.outputs)
        bearers: dict[str, list[Value]] = defaultdict(list)
        for graph in model.graphs():
            for value in graph.values():
                bearers[value.name].append(value)
        for node, name in named:
            if node.operands[0].name == name:
                continue
            for other in bearers[name]:
                if other.name == name and other not in settled:
                    other.name = model.fresh_name(name)
            settled.add(_name(node, name, settled))
        for node in holders:
            node.graph.remove(node)
        return model.header.opsets.pop(_DOMAIN, None) is not None


def _hold(value: Value, name: str) -> None:
    node = Node(value.graph, "Keep", [value], outputs=[], domain=_DOMAIN)
    node.metadata["name"] = name
    value.graph.insert(node)


def _name(holder: Node, name: str, settled: set[Value]) -> Value:
    """The holder's value under this name: itself if its own name is free to go, or else a copy."""
    value, graph = holder.operands[0], holder.graph
    if value not in settled and (value.graph is graph or isinstance(value, Const)):
        value.name = name
        return value
    if isinstance(value, Const):
        constant = Const(graph, name, value.tensor)
        graph.initializers[constant] = None
        return constant
    if not can_copy(value):
        raise PassRefused(
            None, f'cannot keep "{name}": at this opset Identity takes no {value.type}'
        )
    copy = Node(graph, "Identity", [value], outputs=[name], name=graph.fresh_name("Identity"))
    graph.insert(copy, before=holder)
    return copy.output
