"""Local functions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from graphmill.ir import Function, Graph, Node
from graphmill.ir.inference import refresh_node
from graphmill.ir.inlining import Inliner
from graphmill.ir.schemas import Schema, find_schema
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class InlineFunctions(ModelPass):
    """Replace each call of a local function with its body, and drop the functions left uncalled.

    The model imports the domains that it lacks. A call stays if its function is recursive, or has
    an operator that means something else at the model's opset.
    """

    def run_on_model(self, model: Graph) -> bool:
        if not model.header.functions:
            return False

        @cache
        def is_recursive(function: Function) -> bool:
            return function in _reached(model, _graphs_of(function))

        changed = False
        pending = model.nodes()[::-1]
        while pending:
            node = pending.pop()
            if not node.is_live:
                continue
            refresh_node(node)
            function = _callee(model, node)
            if function is not None and not self.transformation_callback(node):
                reason = "recursive" if is_recursive(function) else _obstacle(node, function)
                if reason is None:
                    pending += reversed(self._inline(node, function))
                    changed = True
                    continue
                self.context.recorder.decline(self.name, reason, node)
            pending += [inner for body in node.bodies for inner in reversed(body.nodes())]
        if changed:
            drop_uncalled_functions(model)
        return changed

    def _inline(self, call: Node, function: Function) -> list[Node]:
        header = call.graph.header
        for node in function.body.walk():
            if node.opset and not header.version_of(node.domain):
                header.opsets[node.domain] = node.opset
        inliner = Inliner(
            call,
            by=self.name,
            rename=lambda name: call.graph.fresh_name(f"{call.name or function.name}/{name}"),
            attributes={**function.attributes, **call.attrs.entries},
        )
        self.context.recorder.fire(self.name)
        return inliner.finish(inliner.copy(function.body, call.inputs))


def drop_uncalled_functions(model: Graph) -> list[Function]:
    """Remove the functions that the model calls at no depth, and return them."""
    functions = model.header.functions
    called = _reached(model, [model]) if functions else set()
    return [
        functions.pop(key) for key, function in list(functions.items()) if function not in called
    ]


def _callee(model: Graph, node: Node) -> Function | None:
    function = model.header.functions.get((node.domain, node.op_type, node.overload))
    # The runtime prefers a standard operator to a function of the same name.
    return function if function is not None and node.schema is None else None


def _graphs_of(function: Function) -> Iterator[Graph]:
    yield function.body
    for default in filter(None, function.attributes.values()):
        yield from (item for item in default.items if isinstance(item, Graph))


def _reached(model: Graph, graphs: Iterable[Graph]) -> set[Function]:
    reached: set[Function] = set()
    pending = list(graphs)
    while pending:
        for node in pending.pop().walk():
            if (function := _callee(model, node)) is not None and function not in reached:
                reached.add(function)
                pending += _graphs_of(function)
    return reached


def _obstacle(call: Node, function: Function) -> str | None:
    model, body = call.graph.root, function.body
    if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
        return "call does not fit the function"
    left_out = {value for slot, value in enumerate(body.inputs) if call.input(slot) is None}
    for output, result in zip(call.outputs, body.outputs, strict=False):
        if output.is_used and result in left_out:
            return "returns an input that is left out"
    for node in body.walk():
        version = model.header.version_of(node.domain)
        if not (version and node.opset) or version == node.opset or _callee(model, node):
            continue
        if not _serves_as(find_schema(node.op, version), node.schema):
            return "opsets differ"
    return None


def _serves_as(there: Schema | None, own: Schema | None) -> bool:
    """A later version with the same inputs, attributes and defaults has only gained types."""
    if there is None or own is None or there.since < own.since or there.onnx.deprecated:
        return False
    return (there.input_index, there.attribute_kinds, there.defaults) == (
        own.input_index,
        own.attribute_kinds,
        own.defaults,
    )
