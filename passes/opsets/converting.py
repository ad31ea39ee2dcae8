"""Taking a whole model to another opset, one step at a time."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from graphmill.ir import Graph, Node
from graphmill.ir.inference import refresh_shapes
from graphmill.ir.types import Declared
from graphmill.passes import Decline, PassBase, PassRefused
from graphmill.passes.opsets.decomposing import Decomposer
from graphmill.passes.opsets.stepping import is_affected, stage
from graphmill.passes.opsets.versions import TARGETS, match_ir_version
from graphmill.runtime.kernels import has_kernel, may_expand

_KEPT = "a callback keeps it"


class ModelConverter:
    """A node that cannot take a step stays behind, so that the refusal can name them all."""

    def __init__(self, owner: PassBase, target: int) -> None:
        self._owner, self._target = owner, target
        self._stuck: dict[Node, str] = {}
        self._limit = target
        """Going up: the highest opset that every node has reached."""

    @cached_property
    def _decomposer(self) -> Decomposer:
        return Decomposer(self._owner)

    def convert(self, model: Graph) -> None:
        """Raises PassRefused, and the model is then of no further use."""
        source = model.header.opset
        if self._target not in TARGETS:
            raise PassRefused(None, f"opsets run from {TARGETS[0]} to {TARGETS[-1]}")
        if "training_info" in model.header.extra:
            raise PassRefused(None, "training graphs cannot be converted to another opset")
        bodies = [function.body for function in model.header.functions.values()]
        graphs = [graph for graph in (model, *bodies) if graph.header.opset]
        # What the runtime could not run before is not this pass's doing.
        doubtful = {node.op: may_expand(node) for node in _without_kernel(graphs)}
        excused = {op for op, expands in doubtful.items() if not expands} | {"Constant"}
        for graph in graphs:
            self._convert_graph(graph)
            _declare_scan_ranks(graph)
        unserved = [
            node
            for node in _without_kernel(graphs)
            if node.op not in excused and not (node.op in doubtful and may_expand(node))
        ]
        for node in unserved:
            self._stuck.setdefault(node, "onnxruntime has no kernel for it there")
        if self._stuck:
            advice = ""
            if source < self._target:
                advice = f"; the highest opset that works is {self._highest(unserved, source)}"
            raise PassRefused(None, self._refusal() + advice)
        match_ir_version(model, lower=self._target < source)

    def _convert_graph(self, graph: Graph) -> None:
        while (source := graph.header.opset) != self._target:
            target = source + 1 if source < self._target else source - 1
            if target < source:
                self._decompose(graph, source)
            nodes = [node for node in graph.walk() if is_affected(node, source, target)]
            _set_opset(graph, target)
            for node in nodes:
                if node.is_live and node not in self._stuck:
                    self._step(node, source, target)
            if nodes:
                refresh_shapes(graph)

    def _step(self, node: Node, source: int, target: int) -> None:
        try:
            replacement = stage(node, source, target)
            if replacement is not None and self._owner.transformation_callback(node):
                raise Decline(_KEPT)
        except Decline as reason:
            self._stuck[node] = str(reason)
            self._limit = min(self._limit, source)
            return
        if replacement is None:
            was_stale = node.is_stale
            node.set_attrs(node.attrs.entries)  # For the defaults of the new schema.
            node.is_stale = was_stale or bool(node.bodies)
        else:
            replacement.conversion.apply(replacement.results, replacement.name)
            self._owner.context.recorder.fire(replacement.name)

    def _decompose(self, graph: Graph, source: int) -> None:
        """Write out the nodes that have no form one opset lower, while their own still holds."""
        pending = list(graph.walk())[::-1]
        while pending:
            node = pending.pop()
            if not node.is_live or node in self._stuck or not _lacks_lower_form(node, source):
                continue
            if self._owner.transformation_callback(node) or self._decomposer.is_kept(node):
                self._stuck[node] = _KEPT
            elif made := self._decomposer.decompose(node):
                pending += reversed([inner for new in made for inner in new.walk()])

    def _highest(self, unserved: list[Node], source: int) -> int:
        for version in range(self._limit, source, -1):
            for node in unserved:
                _set_opset(node.graph, version)
            if all(map(has_kernel, unserved)):
                return version
        return source

    def _refusal(self) -> str:
        labels = defaultdict(list)
        for node, reason in self._stuck.items():
            labels[node.op_type, reason].append(f'"{node.label}"')
        faults = [f"{op} {', '.join(names)}: {reason}" for (op, reason), names in labels.items()]
        return f"cannot convert to opset {self._target}: {'; '.join(faults)}"


def _lacks_lower_form(node: Node, source: int) -> bool:
    if not is_affected(node, source, source - 1):
        return False
    _set_opset(node.graph, source - 1)
    try:
        stage(node, source, source - 1)
    except Decline:
        return True
    finally:
        _set_opset(node.graph, source)
    return False


def _set_opset(graph: Graph, version: int) -> None:
    opsets = graph.header.opsets
    for domain in opsets.keys() & {"", "ai.onnx"}:
        opsets[domain] = version


def _without_kernel(graphs: list[Graph]) -> list[Node]:
    nodes = (node for graph in graphs for node in graph.walk())
    return [node for node in nodes if node.op == node.op_type and not has_kernel(node)]


def _declare_scan_ranks(graph: Graph) -> None:
    """The runtime's Scan needs the ranks of its body's outputs, and infers less of older forms."""
    for body in graph.graphs():
        if body.owner is not None and body.owner.op == "Scan":
            ports = list(body.output_ports)
            for slot, port in enumerate(ports):
                dtype, rank = port.value.dtype, port.value.rank
                if dtype and rank is not None and (port.declared or Declared()).dims is None:
                    ports[slot] = replace(port, declared=Declared(dtype, (None,) * rank))
            body.set_outputs(ports)
