"""Writing a node out in other operators of its opset, where the next lower has no form of it."""

from __future__ import annotations

from dataclasses import replace

import onnx

from graphmill.formats.onnx import from_proto
from graphmill.ir import Function, Node, Value
from graphmill.ir.attributes import AttrKind
from graphmill.ir.inlining import Inliner
from graphmill.ir.schemas import NEWEST_OPSET, Schema, find_schema, qualified
from graphmill.passes import MatcherPass, PassBase
from graphmill.passes.framework.avoiding import MARK, adds_avoided
from graphmill.passes.framework.driver import Driver
from graphmill.passes.framework.registry import passes_in
from graphmill.passes.opsets.converters.defaults import shows_masked_scores

_PLAIN_KINDS = (AttrKind.INT, AttrKind.FLOAT, AttrKind.STRING)
_UNLIMITED_GROWTH = 1e18


class Decomposer:
    """Tries the decomposition rules, switched on or not, and then ONNX's own definition."""

    def __init__(self, owner: PassBase) -> None:
        self._recorder = owner.context.recorder
        context = replace(owner.context, max_growth=_UNLIMITED_GROWTH)
        kinds = passes_in("graphmill.passes.decompositions")
        self._rules = [kind() for kind in kinds if issubclass(kind, MatcherPass)]
        for rule in self._rules:
            rule.context = context
            rule.set_pass_config(owner.get_pass_config())
        self._driver = Driver(self._rules, context, backward=False)

    def is_kept(self, node: Node) -> bool:
        """Whether the callback of one of its rules protects the node."""
        rules = [rule for rule in self._rules if node.op in (rule.pattern.roots() or ())]
        return any(rule.transformation_callback(node) for rule in rules)

    def decompose(self, node: Node) -> list[Node] | None:
        """The new nodes, or None if nothing can write the node out.

        A form with avoided operators is the last resort, since those may be written out in turn.
        """
        marks = node.graph.header.marks
        if (nodes := self._decompose(node)) is not None or MARK not in marks:
            return nodes
        ops = marks.pop(MARK)
        try:
            return self._decompose(node)
        finally:
            marks[MARK] = ops

    def _decompose(self, node: Node) -> list[Node] | None:
        if (nodes := self._driver.rewrite(node)) is not None:
            return nodes
        # A version that the rules do not know has a definition all the same.
        schema = find_schema(qualified(node.domain, node.op_type), node.opset)
        if schema is None or (function := _definition(node, schema)) is None:
            return None
        if adds_avoided(node.graph, list(function.body.walk())):
            return None
        name = "decompose-by-definition"
        self._recorder.fire(name)
        inliner = Inliner(
            node,
            by=name,
            rename=lambda inner: node.graph.fresh_name(f"{node.name or node.op_type}/{inner}"),
            attributes={**schema.defaults, **node.attrs.entries},
        )
        return inliner.finish(inliner.copy(function.body, node.inputs))


def _definition(node: Node, schema: Schema) -> Function | None:
    """The operator's function body, if all in it means the same at the node's opset."""
    if shows_masked_scores(node) or node.opset > NEWEST_OPSET:
        return None
    try:
        text = _serialized_definition(node, schema.onnx)
    except (ValueError, RuntimeError):  # ONNX cannot build it for these types.
        return None
    if not text:
        return None
    proto = onnx.FunctionProto.FromString(text)
    # It lists the optional outputs that the node leaves out, though nothing makes them.
    made = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name if name in made else proto.output[0] for name in proto.output]
    # Bernoulli's hands its seed on without a type.
    for reference in (attr for inner in proto.node for attr in inner.attribute if not attr.type):
        reference.type = int(schema.attribute_kinds[reference.ref_attr_name])  # type: ignore[assignment]
    empty = onnx.helper.make_graph([], "definition", [], [])
    [function] = from_proto(
        onnx.helper.make_model(empty, functions=[proto])
    ).header.functions.values()
    for inner in function.body.walk():
        there = find_schema(inner.op, node.opset)
        if there is None or inner.schema is None or there.input_index != inner.schema.input_index:
            return None
    return function


def _serialized_definition(node: Node, spec: onnx.defs.OpSchema) -> bytes | None:
    def nearest(versions: list[int]) -> int:
        return min(versions, key=lambda version: (version > node.opset, abs(version - node.opset)))

    if spec.has_function:  # type: ignore[attr-defined]
        return spec.get_function_with_opset_version(nearest(spec.function_opset_versions))  # type: ignore[attr-defined, no-any-return]
    entries = node.attrs.entries
    if not spec.has_context_dependent_function or not all(v.dtype for v in node.operands):  # type: ignore[attr-defined]
        return None
    if any(attr.ref or attr.kind.item not in _PLAIN_KINDS for attr in entries.values()):
        return None
    inputs = [value.name if value else "" for value in node.inputs]
    outputs = [value.name for value in node.outputs]
    call = onnx.helper.make_node(node.op_type, inputs, outputs, **node.attrs)
    return spec.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined, no-any-return]
        nearest(spec.context_dependent_function_opset_versions),  # type: ignore[attr-defined]
        call.SerializeToString(),
        [_type_proto(value).SerializeToString() for value in node.inputs],
    )


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = value.shape
    dims = None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]
    return onnx.helper.make_tensor_type_proto(value.dtype, dims)
