"""Loops and Scans that run a known number of times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Tensor, Value
from graphmill.ir.builder import Builder
from graphmill.ir.dims import static
from graphmill.ir.editing import can_copy, inherit, remove_dead
from graphmill.ir.inference import refresh_node
from graphmill.ir.inference.control_flow import goes_on
from graphmill.ir.inlining import Inliner
from graphmill.ir.limits import most_nodes_from
from graphmill.passes import Decline, ModelPass, register
from graphmill.passes.folding.limits import MAX_TRIPS
from graphmill.passes.framework.avoiding import ADDS_AVOIDED, avoided


@register
@dataclass(kw_only=True)
class UnrollTensorIterator(ModelPass):
    """Replace a Loop or Scan with a copy of its body for each iteration, if their number is known.

    The copies share the body's weights. A Loop that may end early stays, and so do the loops that
    would take the model past its limit of nodes.
    """

    max_iterations: int = MAX_TRIPS
    """Longer loops stay."""
    may_add_nodes: bool = True
    """If false, as in the default pipeline, only loops that leave no more nodes are unrolled."""

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        count = sum(1 for _ in model.walk())
        self._room = most_nodes_from(count) - count
        # An outer loop's counter may be the trip count of one inside it.
        while self._unroll_all(model):
            changed = True
        return changed

    def _unroll_all(self, model: Graph) -> bool:
        changed = False
        for node in list(model.walk()):
            if not node.is_live:
                continue
            refresh_node(node)
            if node.op not in ("Loop", "Scan"):
                continue
            if "no_fold" in node.marks or self.transformation_callback(node):
                continue
            try:
                trips = _loop_trips(node) if node.op == "Loop" else _scan_trips(node)
                self._check(node, trips)
            except Decline as reason:
                self.context.recorder.decline(self.name, str(reason), node)
                continue
            self._share_constants(node.attrs.graph("body"))
            _Unroller(node, trips, self.name).run()
            self.context.recorder.fire(self.name)
            changed = True
        return changed

    def _check(self, node: Node, trips: int) -> None:
        if trips > self.max_iterations:
            raise Decline("too many iterations")
        inner = [other for other in node.walk() if other is not node and other.op != "Constant"]
        if trips > 1 and any(other.is_random for other in inner):
            raise Decline("copies of a random operator would repeat its numbers")
        if not all(can_copy(value) for value in node.outputs if value.is_output):
            raise Decline("Identity cannot copy an output")
        stacks = [value for value in node.outputs[_state_count(node) :] if value.is_used]
        if not trips and any(static(value.shape) is None or not value.dtype for value in stacks):
            raise Decline("the shape of an empty result is unknown")
        work = sum(other.op != "Identity" for other in inner)
        gathers = node.attrs.int("num_scan_inputs", 0)
        joins = {"Gather": gathers, "Unsqueeze": trips and stacks, "Concat": trips > 1 and stacks}
        if any(joins.get(op) for op in avoided(node.graph)):
            raise Decline(ADDS_AVOIDED)
        unrolled = trips * (work + gathers + len(stacks)) + (len(stacks) if trips > 1 else 0)
        if not self.may_add_nodes and unrolled > 1 + len(inner):
            raise Decline("it would add nodes")
        added = unrolled + trips * (len(inner) - work) - 1 - len(inner)
        if self.may_add_nodes and added > self._room:
            raise Decline("the model would have too many nodes")
        self._room -= added

    def _share_constants(self, body: Graph) -> None:
        for node in list(body.walk()):
            if node.op == "Constant" and isinstance(value := node.output, Const):
                node.graph.replace(node, [body.constant(value.tensor, value.name)], by=self)


def _loop_trips(node: Node) -> int:
    limit, condition = node.input(0), node.input(1)
    count = None if limit is None else limit.ints()
    starts = (1,) if condition is None else condition.ints()
    if starts == (0,) or (count and count[0] <= 0):
        return 0
    body = node.attrs.graph("body")
    if starts == (1,) and (limit is None or count) and body.outputs[0].ints() == (0,):
        return 1
    if not count or starts != (1,):
        raise Decline("the number of iterations is unknown")
    if count[0] > 1 and not goes_on(body):
        raise Decline("it may end early")
    return count[0]


def _scan_trips(node: Node) -> int:
    # Before opset 9 a Scan has a batch axis, and the runtime rejects one without iterations.
    if node.opset >= 9:
        for value, axis, _ in _scanned(node, "input", node.operands):
            if value.shape and isinstance(size := value.shape[axis], int) and size:
                return size
    raise Decline("the number of iterations is unknown")


def _state_count(node: Node) -> int:
    if node.op == "Loop":
        return len(node.attrs.graph("body").inputs) - 2
    return len(node.operands) - node.attrs.int("num_scan_inputs")


def _scanned(node: Node, side: str, values: Sequence[Value]) -> list[tuple[Value, int, int]]:
    """The inputs or outputs after the state, each with its axis and whether it runs backwards."""
    values = values[_state_count(node) :]
    zeros = [0] * len(values)
    axes = node.attrs.ints(f"scan_{side}_axes", zeros)
    return list(zip(values, axes, node.attrs.ints(f"scan_{side}_directions", zeros), strict=False))


class _Unroller:
    def __init__(self, node: Node, trips: int, by: str) -> None:
        self._node, self._trips, self._by = node, trips, by
        self._body = node.attrs.graph("body")
        self._builder = Builder(node.graph)
        self._added: list[Value] = []

    def run(self) -> None:
        node, count = self._node, _state_count(self._node)
        is_loop = node.op == "Loop"
        inliner = Inliner(node, by=self._by)
        state = list(node.inputs[2:] if is_loop else node.inputs[:count])
        rounds = []
        for trip in range(self._trips):
            given = [*self._counters(trip), *state] if is_loop else [*state, *self._items(trip)]
            results = inliner.copy(self._body, given)[is_loop:]
            state = results[:count]
            rounds.append(results[count:])
        stacks = [
            self._stack(value, [items[slot] for items in rounds], axis, backwards)
            for slot, (value, axis, backwards) in enumerate(_scanned(node, "output", node.outputs))
        ]
        inliner.finish([*state, *stacks])
        remove_dead(value.producer for value in self._added if value.producer)
        for value in self._added:
            if not value.is_used:
                value.graph.initializers.pop(value, None)

    def _counters(self, trip: int) -> list[Value]:
        """The iteration's number and the condition: scalars or vectors, as the body has them."""
        numbers = np.int64(trip), np.True_
        return [
            self._add(self._builder.const(np.reshape(number, (1,) if value.rank else ())))
            for number, value in zip(numbers, self._body.inputs, strict=False)
        ]

    def _items(self, trip: int) -> list[Value]:
        build, items = self._builder, []
        for value, axis, backwards in _scanned(self._node, "input", self._node.operands):
            index = build.const(self._trips - 1 - trip if backwards else trip, like=DType.INT64)
            items.append(self._add(build.op.Gather(value, index, axis=axis)))
        return items

    def _stack(
        self, old: Value, items: list[Value | None], axis: int, backwards: int
    ) -> Value | None:
        build = self._builder
        if not old.is_used:
            return None
        if not items:
            empty = np.empty(static(old.shape) or (), old.dtype.numpy)
            return self._add(build.const(Tensor.of(empty, old.dtype)))
        axis = axis % old.rank if old.rank else axis
        parts = [build.op.Unsqueeze(item, axes=[axis]) for item in items[:: -1 if backwards else 1]]
        stack = self._add(parts[0] if len(parts) == 1 else build.op.Concat(*parts, axis=axis))
        if not old.is_output:
            stack.name = old.name
        return stack

    def _add(self, value: Value) -> Value:
        node = self._node
        for new in self._builder.commit([value], before=node, hint=node.name or node.op):
            inherit(new, [node], self._by)
        self._added.append(value)
        return value
