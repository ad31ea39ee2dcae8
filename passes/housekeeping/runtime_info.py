"""What a file says beside its nodes: marks in their metadata, and declared types."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from graphmill.ir import Declared, Dim, Graph, Node, Port, Type, Value
from graphmill.ir.census import all_graphs
from graphmill.ir.editing import PROTECTIVE_MARKS
from graphmill.passes import ModelPass, register


@register
@dataclass(kw_only=True)
class FixRtInfo(ModelPass):
    """Read marks from node metadata, and drop the declared shapes that are not proved.

    The keys `graphmill.keep_precision` and `graphmill.no_fold` become marks, unless their value is
    `0` or `false`. The metadata stays, so that the result is protected as its source was.

    `value_info` stays if inference confirms it, or its operator is unknown. The model's outputs and
    the ports of bodies lose only the sizes that inference contradicts.
    """

    def run_on_model(self, model: Graph) -> bool:
        changes = [
            *self._read_marks(model),
            *self._relax_ports(model),
            *self._drop_value_info(model),
        ]
        for _ in changes:
            self.context.recorder.fire(self.name)
        return bool(changes)

    def _spares(self, node: Node | None) -> bool:
        return node is not None and self.transformation_callback(node)

    def _read_marks(self, model: Graph) -> Iterator[object]:
        for node in (node for graph in all_graphs(model) for node in graph.nodes()):
            for mark in PROTECTIVE_MARKS:
                setting = node.metadata.get(f"graphmill.{mark}", "0").lower()
                if setting in ("0", "false") or mark in node.marks or self._spares(node):
                    continue
                node.marks[mark] = True
                yield node

    def _relax_ports(self, model: Graph) -> Iterator[object]:
        for graph in model.graphs():
            inputs, outputs = (
                tuple(self._relaxed_port(port, graph) for port in ports)
                for ports in (graph.input_ports, graph.output_ports)
            )
            if (inputs, outputs) != (graph.input_ports, graph.output_ports):
                graph.set_inputs(inputs)
                graph.set_outputs(outputs)
                yield graph

    def _relaxed_port(self, port: Port, graph: Graph) -> Port:
        declared = port.declared and _relaxed(port.declared, port.value.type)
        if declared == port.declared or self._spares(graph.owner or port.value.producer):
            return port
        return replace(port, declared=declared)

    def _drop_value_info(self, model: Graph) -> Iterator[object]:
        sizes: dict[str, Dim] = {}
        for port in (*model.input_ports, *model.output_ports):
            if port.declared is not None:
                sizes = _named_sizes(port.declared, port.value.type) | sizes
        for graph in model.graphs():
            if graph.extra.pop("value_info", None):  # These describe no value at all.
                yield graph
            for value in graph.values():
                kept = value.declared and _worth_keeping(value, value.declared, sizes)
                if kept != value.declared and not self._spares(value.producer):
                    value.declared = kept
                    yield value


def _relaxed(declared: Declared, known: Type) -> Declared:
    if declared.dims is None or known.shape is None or declared.containers != known.containers:
        return declared
    if len(declared.dims) != len(known.shape):
        return replace(declared, dims=(None,) * len(known.shape), denotations=())
    dims = tuple(
        None if isinstance(dim, int) and isinstance(size, int) and dim != size else dim
        for dim, size in zip(declared.dims, known.shape, strict=True)
    )
    return replace(declared, dims=dims)


def _worth_keeping(value: Value, declared: Declared, sizes: dict[str, Dim]) -> Declared | None:
    """`sizes` holds what each name of a dimension stands for, and learns from what is kept."""
    node = value.producer
    if node is not None and node.schema is None:
        is_call = (node.domain, node.op_type, node.overload) in node.graph.header.functions
        return Declared(declared.dtype, None, declared.containers) if is_call else declared
    known = value.type
    if (declared.dtype, declared.containers) != (known.dtype, known.containers):
        return None
    if declared.dims is None or _counts_sizes(value, declared):
        return declared
    if known.containers or known.shape is None or len(known.shape) != len(declared.dims):
        return None
    # The runtime reuses one value's buffer for another whose dimensions have the same names.
    named = _named_sizes(declared, known)
    for dim, size in zip(declared.dims, known.shape, strict=True):
        if dim is not None and size != (
            sizes.get(dim, named[dim]) if isinstance(dim, str) else dim
        ):
            return None
    sizes |= named
    return declared


def _counts_sizes(value: Value, declared: Declared) -> bool:
    """onnxruntime does not load a Resize unless it can tell how many sizes it gets."""
    return any(
        user.op == "Resize"
        and user.input("sizes") is value
        and declared.dims == (len(user.attrs.ints("axes", ())) or user.operands[0].rank,)
        for user in value.users
    )


def _named_sizes(declared: Declared, known: Type) -> dict[str, Dim]:
    pairs = zip(declared.dims or (), known.shape or (), strict=False)
    return {dim: size for dim, size in pairs if isinstance(dim, str)}
