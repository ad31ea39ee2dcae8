"""Marks that a node gets from its own operator and operands."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphmill.ir import Const, Graph, Node
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import ModelPass, register
from graphmill.passes.low_precision.markup import operators
from graphmill.passes.low_precision.markup.restrictions import Restriction, restricted_ports
from graphmill.passes.low_precision.markup.weights import fault_of_weights, multiplies_activations
from graphmill.passes.low_precision.toolkit import attributes
from graphmill.passes.low_precision.toolkit.dequantization import (
    are_quantize_and_dequantize_supported_for_multiply,
    are_quantize_and_dequantize_supported_for_subtract,
)
from graphmill.passes.low_precision.toolkit.limits import QUANTIZED_TYPES
from graphmill.passes.quantization.selection import is_excluded

_CONVERSIONS = (FAKE_QUANTIZE, "QuantizeLinear", "DequantizeLinear", "Cast")


@register
@dataclass(kw_only=True)
class MarkupCanBeQuantized(ModelPass):
    """Disable the nodes that are excluded, or whose operands no integer kernel takes."""

    exclude: tuple[str, ...] = ()
    """Globs on the names of nodes, or operator types."""

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        verdict = None if any(map(_is_quantization, model.walk())) else "nothing is quantized"
        for node in model.walk():
            if node.op not in _CONVERSIONS and (reason := verdict or self._fault(node)):
                changed |= _disable(node) | attributes.set_node_mark(node, "reason", reason)
        return changed

    def _fault(self, node: Node) -> str | None:
        if _is_in_dequantization(node):
            return None
        if "keep_precision" in node.marks:
            return "it is marked keep_precision"
        if is_excluded(node, self.exclude) or self.transformation_callback(node):
            return "it is excluded"
        if node.op == "Concat" and node.output.rank is None:
            return "its rank is unknown"
        return fault_of_weights(node) if node.op in operators.WEIGHTED else None


@register
@dataclass(kw_only=True)
class MarkupPrecisions(ModelPass):
    """Mark the integer types that each input takes, and the nodes that pass integers through."""

    restrictions: tuple[Restriction, ...] = ()
    """They replace the defaults of the same ports: `[{op: Conv, ports: [0], types: [int8]}]`."""

    def run_on_model(self, model: Graph) -> bool:
        changes = [self._mark(node) for node in model.walk() if node.op not in _CONVERSIONS]
        return any(changes)

    def _mark(self, node: Node) -> bool:
        if not operators.lets_dequantization_move(node):
            return _disable(node)
        if _is_in_dequantization(node):
            return False
        changed = False
        for port, types in _by_port(node, self._types(node)).items():
            if not attributes.is_disabled(node, port):
                changed |= attributes.set_port_mark(node, "precisions", port, types)
        if operators.passes_integers(node) and not attributes.is_disabled(node):
            changed |= attributes.set_node_mark(node, "preserved", True)
        return changed

    def _types(self, node: Node) -> Iterator[tuple[int, object]]:
        for port, restriction in restricted_ports(node, self.restrictions):
            if restriction.types is not None:
                yield port, list(restriction.types)


@register
@dataclass(kw_only=True)
class MarkupQuantizationGranularity(ModelPass):
    """Mark the inputs that must be quantized per tensor, or may be per channel."""

    restrictions: tuple[Restriction, ...] = ()
    """They replace the defaults of the same ports: `[{op: Add, granularity: per_tensor}]`."""

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        for node in model.walk():
            for port, granularity in _by_port(node, self._granularities(node)).items():
                changed |= attributes.set_port_mark(node, "granularity", port, granularity)
        return changed

    def _granularities(self, node: Node) -> Iterator[tuple[int, object]]:
        for port, restriction in restricted_ports(node, self.restrictions):
            if restriction.granularity or restriction.types is None:
                yield port, restriction.granularity or "per_tensor"


def _is_in_dequantization(node: Node) -> bool:
    """What holds for a Sub or a Mul does not hold for a part of a DequantizeLinear."""
    if node.op == "Sub":
        return are_quantize_and_dequantize_supported_for_subtract(node)
    return are_quantize_and_dequantize_supported_for_multiply(node)


def _is_quantization(node: Node) -> bool:
    """A Cast of anything but a constant may be the preprocessing of a float model."""
    if node.op == "Cast":
        return isinstance(node.inputs[0], Const) and node.inputs[0].dtype in QUANTIZED_TYPES
    return node.op in _CONVERSIONS


def _by_port(node: Node, marks: Iterator[tuple[int, object]]) -> dict[int, object]:
    """The last mark of each port. What holds for weights does not hold for a second activation."""
    by_port = dict(marks)
    if 0 in by_port and multiplies_activations(node):
        by_port[1] = by_port[0]
    return by_port


def _disable(node: Node) -> bool:
    ports: list[list[str]] = [[] for _ in node.inputs]
    return bool(ports) and attributes.set_node_mark(node, "precisions", ports)
