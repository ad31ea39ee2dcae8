"""Finding the nodes that float16 would break."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from graphmill.ir import Const, DType, Graph, Node, Value
from graphmill.ir.schemas import VIEW_OPS
from graphmill.passes import ModelPass, register
from graphmill.passes.interface.names import some
from graphmill.passes.precision.tensors import HALF_LIMIT, HALF_NORMAL, finite_range
from graphmill.passes.quantization.selection import is_excluded
from graphmill.passes.shapes.divides import LAYERS, SIZE_INPUTS, inexact_values, sources_of
from graphmill.runtime.statistics import Request, Statistics

OVERFLOW = "a value is too large for float16"
UNDERFLOW = "a value is too small for float16"
VIEWS = (*VIEW_OPS, "Transpose", "Expand", "Identity", "Cast")

_Ranges: TypeAlias = Mapping[Value, tuple[float, float]]
_SUMS = ("ReduceSum", "ReduceMean", "CumSum", "Sum", "Add")
_ON_THE_WAY = (*VIEWS, *_SUMS, "Sqrt", "Reciprocal", "Pow", "Clip", "Max", "Mul", "Div")
_POLES = {"Div": 1, "Log": 0, "Reciprocal": 0, "Sqrt": 0, "Pow": 0}
"""The input at which a tiny number differs much from 0."""
_BOUNDED = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Sign", "Attention")
_CHOICES = ("ArgMax", "ArgMin", "TopK", "NonMaxSuppression")


@register
@dataclass(kw_only=True)
class MarkPrecisionSensitiveSubgraphs(ModelPass):
    """Mark `keep_precision`, with a reason, on the nodes that must not compute in float16.

    Those are: what computes a size, an index or an angle, back to the last layer, since float16 is
    exact only to 2048; the producers and users of values beyond half of its range, or all below its
    normal numbers; Exp with its sum; Softplus; written-out normalizations; a tiny epsilon with what
    it guards; random operators; and what is excluded. Ranges are measured on the calibration
    samples. Without those, and in bodies, all that a large constant reaches counts as large. The
    pass's result lists the model's outputs that are large.
    """

    exclude: tuple[str, ...] = ()
    """Nodes to mark in any case: patterns of names, or operator types."""

    def __post_init__(self) -> None:
        self.seen: Mapping[Value, Statistics] = {}
        """What the samples showed in the latest run."""

    def run_on_model(self, model: Graph) -> bool:
        nodes = list(model.walk())
        ranges = self._ranges(model)
        large = _large(nodes, ranges)
        outputs = [value.name for value in large if model in value.output_of]
        summary = f"outputs too large for float16: {some(outputs)}"
        self.context.recorder.report(self.name, [*outputs], summary)
        # The first reason counts, and only the last two let a node's weights be stored as float16.
        findings: dict[str, Iterable[Node]] = {
            "it is excluded": (node for node in nodes if is_excluded(node, self.exclude)),
            "it is random": (node for node in nodes if node.is_random),
            "it decides a size, an index or an angle": _position_paths(nodes),
            "it is part of a normalization": _normalizations(nodes),
            "it sums exponentials": _around(_exponentials(nodes)),
            "its float16 kernel overflows": (node for node in nodes if node.op == "Softplus"),
            "it is close to a pole": _around(_near_poles(nodes, ranges)),
            OVERFLOW: _around(large),
            UNDERFLOW: _around(value for value in ranges if _is_tiny(value, ranges)),
        }
        changed = False
        for reason, found in findings.items():
            for node in found:
                is_float = any(map(_is_single, (*node.operands, *node.outputs)))
                is_open = "keep_precision" not in node.marks and node.op != "Constant"
                if is_float and is_open and not self.transformation_callback(node):
                    node.marks["keep_precision"] = reason
                    changed = True
        return changed

    def _ranges(self, model: Graph) -> _Ranges:
        values = [v for graph in model.graphs() for v in graph.values() if _is_single(v)]
        ranges: dict[Value, tuple[float, float]] = {
            v: finite_range(v.tensor) for v in values if isinstance(v, Const)
        }
        requests = {value: Request() for value in values if value not in ranges}
        self.seen = self.context.statistics(model, requests)
        for value, seen in self.seen.items():
            ranges[value] = float(seen.minimum.min()), float(seen.maximum.max())
        for node in model.walk():
            if node.op == "ConstantOfShape" and node.has("value") and _is_single(node.output):
                ranges[node.output] = finite_range(node.attrs.tensor("value"))
        return ranges


def _is_single(value: Value) -> bool:
    return value.dtype is DType.FLOAT


def _around(values: Iterable[Value]) -> Iterator[Node]:
    """All that must stay in float32 for these values to. A Clip's bounds may saturate."""
    for value in values:
        if value.producer is not None:
            yield value.producer
        for user, slot in value.uses:
            if not _is_far_bound(user, slot):
                yield user


def _is_far_bound(node: Node, slot: int) -> bool:
    bound = node.inputs[slot]
    is_bound = node.op == "Clip" and slot > 0
    return is_bound and isinstance(bound, Const) and abs(bound.fill() or 0) > 2 * HALF_LIMIT


def _position_paths(nodes: list[Node]) -> Iterator[Node]:
    inexact = inexact_values(nodes)
    pending: list[Value | None] = []
    for node in nodes:
        if node.op in SIZE_INPUTS:
            pending += node.inputs[SIZE_INPUTS[node.op]]
        elif node.op == "Cast" and node.output.dtype.is_integer:
            pending.append(node.output)
        elif node.op in ("Sin", "Cos", "Floor", "Ceil", "Round"):
            pending += [value for value in node.outputs if value not in inexact]
        elif node.op in ("GridSample", "RoiAlign"):
            yield node
            pending.append(node.inputs[1])
    seen: set[Value] = set()
    while pending:
        if (value := pending.pop()) is None or value in seen:
            continue
        seen.add(value)
        producer = value.producer
        if producer is not None and producer.op not in ("Shape", "Size"):
            # What follows a layer is rounded anyway, and one TopK would hold back a whole network.
            is_choice = producer.op in _CHOICES and producer.operands[0] in inexact
            if is_choice or (producer.op in LAYERS and weights_of(producer)):
                continue
            yield producer
        pending += sources_of(value)


def weights_of(node: Node) -> list[Value]:
    """The constant matrices of a layer, or the table of a lookup, be they stored behind a Cast."""
    operands = node.operands if node.op in LAYERS else node.operands[: node.op == "Gather"]
    return [
        value
        for value in operands
        if value.dtype.is_float and (value.rank or 0) > 1 and _is_stored(value)
    ]


def _is_stored(value: Value) -> bool:
    cast = value.produced_by("Cast")
    return isinstance(cast.operands[0] if cast else value, Const)


def _spread(start: Value) -> list[Value]:
    """The value, and what is computed from it alone on the way to a division or the like."""
    values = [start]
    for value in values:
        for user in value.users:
            others = [v for v in user.operands if v is not value and _is_single(v)]
            is_alone = all(isinstance(other, Const) for other in others)
            if user.op in _ON_THE_WAY and is_alone and _is_single(user.output):
                values.append(user.output)
    return values


def _normalizations(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        is_square = (node.op == "Mul" and node.inputs[0] is node.inputs[1]) or (
            node.op == "Pow" and isinstance(two := node.inputs[1], Const) and two.fill() == 2
        )
        if not is_square and node.op not in ("ReduceSumSquare", "ReduceL2"):
            continue
        values = _spread(node.output)
        if is_square and not any(v.produced_by("ReduceSum", "ReduceMean") for v in values):
            continue
        yield from (inner := list(_around(values)))
        # A runtime fuses the normalization only if no Cast parts it from its centring and its gain.
        if (centring := node.operands[0].produced_by("Sub")) and (
            mean := centring.operands[1].produced_by("ReduceMean")
        ):
            yield from (centring, mean)
        last = inner[-1]
        for op in ("Mul", "Add"):
            user = last.output.only_user
            if user and user.op == op and any(isinstance(v, Const) for v in user.operands):
                yield (last := user)


def _exponentials(nodes: list[Node]) -> Iterator[Value]:
    for node in nodes:
        values = _spread(node.output) if node.op == "Exp" else []
        if any(user.op in _SUMS for value in values for user in value.users):
            yield from values


def _near_poles(nodes: list[Node], ranges: _Ranges) -> Iterator[Value]:
    for node in nodes:
        if node.op in ("Add", "Max", "Clip") and _has_epsilon(node, ranges):
            values = _spread(node.output)
            if any(_POLES.get(user.op) == slot for v in values for user, slot in v.uses):
                yield from values
        elif node.op in ("Div", "Log", "Reciprocal"):
            value = node.operands[_POLES[node.op]]
            if isinstance(value, Const) or value not in ranges:
                if value.produced_by("Softmax", "Sigmoid", "Exp"):
                    yield value
            elif 0 <= ranges[value][0] < HALF_NORMAL:
                yield value


def _has_epsilon(node: Node, ranges: _Ranges) -> bool:
    written = node.floats("min") if node.op == "Clip" else None
    if written and 0 < written[0] < HALF_NORMAL:
        return True
    return any(isinstance(v, Const) and _is_tiny(v, ranges) for v in node.operands)


def _is_tiny(value: Value, ranges: _Ranges) -> bool:
    lowest, highest = ranges.get(value, (0, 0))
    is_bias = all(user.op in ("Conv", "Gemm") and slot == 2 for user, slot in value.uses)
    return 0 < max(-lowest, highest) < HALF_NORMAL and not is_bias


def _large(nodes: list[Node], ranges: _Ranges) -> list[Value]:
    # A NaN hides the true range, so it counts as large.
    large = {v: None for v, (lo, hi) in ranges.items() if not -HALF_LIMIT <= lo <= hi <= HALF_LIMIT}
    for node in nodes:
        reads = [v for slot, v in enumerate(node.inputs) if not _is_far_bound(node, slot)]
        reads += [value for body in node.bodies for value in body.outputs]
        is_bounded = node.op in _BOUNDED or node.op.endswith("Normalization")
        if not is_bounded and any(value in large for value in reads):
            large.update((v, None) for v in node.outputs if _is_single(v) and v not in ranges)
    return list(large)
