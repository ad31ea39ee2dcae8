"""Removing what no output depends on."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphmill.ir import Graph, Node, Value
from graphmill.ir.census import all_graphs
from graphmill.ir.editing import discard
from graphmill.passes import ModelPass, register
from graphmill.passes.cleanup.functions import drop_uncalled_functions

_FIRST_OPTIONAL_OUTPUT = {
    **dict.fromkeys(["GRU", "LSTM", "RNN"], 0),
    **dict.fromkeys(["Dropout", "LayerNormalization", "MaxPool", "Unique"], 1),
    "SoftmaxCrossEntropyLoss": 1,
}
"""Not BatchNormalization or Attention, where the outputs that are asked for select the mode."""


@register
@dataclass(kw_only=True)
class EliminateDeadCode(ModelPass):
    """Remove unused nodes, initializers, optional outputs, local functions and opset imports.

    Inputs and their defaults stay, and so does a node without outputs: it is there for its effect.
    """

    def run_on_model(self, model: Graph) -> bool:
        removed = [*self._sweep(model), *drop_uncalled_functions(model), *_drop_imports(model)]
        for _ in removed:
            self.context.recorder.fire(self.name)
        return bool(removed)

    def _sweep(self, graph: Graph) -> Iterator[object]:
        """Backwards, so that each node is judged after all its users."""
        for node in reversed(graph.nodes()):
            if node.outputs and not any(value.is_used for value in node.outputs):
                if not self.transformation_callback(node):
                    discard(node)
                    yield node
                    continue
            elif (unused := _unused_options(node)) and not self.transformation_callback(node):
                _leave_out(node, unused)
                yield node
            for body in node.bodies:
                yield from self._sweep(body)
        for value in [value for value in graph.initializers if not value.is_used]:
            del graph.initializers[value]
            yield value


def _unused_options(node: Node) -> list[Value]:
    if (first := _FIRST_OPTIONAL_OUTPUT.get(node.op)) is None:
        return []
    return [value for value in node.outputs[first:] if value.name and not value.is_used]


def _leave_out(node: Node, unused: list[Value]) -> None:
    outputs = [Value(node.graph) if value in unused else value for value in node.outputs]
    while not outputs[-1].name:
        outputs.pop()
    node.set_outputs(outputs)


def _drop_imports(model: Graph) -> list[str]:
    opsets = model.header.opsets
    used = {"", "ai.onnx"} | {node.domain for graph in all_graphs(model) for node in graph.nodes()}
    unused = [domain for domain in opsets if domain not in used]
    if len(unused) == len(opsets):  # A model has to import something.
        return []
    for domain in unused:
        del opsets[domain]
    return unused
