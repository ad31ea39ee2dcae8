"""What If, Loop and Scan pass in and out without need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from graphmill.ir import Graph, Node, Value
from graphmill.ir.editing import can_copy, remove_dead, substitute
from graphmill.passes import ModelPass, register

_Item = TypeVar("_Item")


@register
@dataclass(kw_only=True)
class TrimBodies(ModelPass):
    """Remove the unused outputs of If, Loop and Scan, and the states and inputs that none needs.

    A state that no iteration changes is read from outside instead.
    """

    def run_on_model(self, model: Graph) -> bool:
        owners = [node for node in model.walk() if node.op in ("If", "Loop", "Scan")]
        changed = False
        # Trimming a node can free an output of one inside it, and the other way round.
        while sum(self._trim(node) for node in reversed(owners) if node.is_live):
            changed = True
        return changed

    def _trim(self, node: Node) -> bool:
        # Before opset 9, Scan has a batch axis that its body does not see.
        if not any(value.is_used for value in node.outputs) or (
            node.op == "Scan" and node.opset < 9
        ):
            return False
        if not all(inner.outputs for inner in node.walk()):  # Such a node has an effect.
            return False
        cut = _BranchCut(node) if node.op == "If" else _LoopCut(node)
        if cut.is_empty() or self.transformation_callback(node):
            return False
        reads = node.reads()
        cut.apply(self.name)
        remove_dead([node, *(value.producer for value in reads if value.producer)])
        for value in reads:
            if not value.is_used:
                value.graph.initializers.pop(value, None)
        self.context.recorder.fire(self.name)
        return True


class _BranchCut:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._unused = [slot for slot, value in enumerate(node.outputs) if not value.is_used]

    def is_empty(self) -> bool:
        return not self._unused

    def apply(self, by: str) -> None:
        self._node.set_outputs(_without(self._node.outputs, self._unused))
        for body in self._node.bodies:
            _drop_results(body, self._unused)


class _LoopCut:
    """Slots count from the first state. Scanned inputs, or stacked outputs, follow the states."""

    def __init__(self, node: Node) -> None:
        self._node, self._body = node, node.attrs.graph("body")
        # A Loop and its body take a count and a condition first, and the body returns a condition.
        self._first_input, self._first_result = (2, 1) if node.op == "Loop" else (0, 0)
        self._starts = node.inputs[self._first_input :]
        self._arguments = self._body.inputs[self._first_input :]
        self._results = self._body.outputs[self._first_result :]
        self._states = len(self._starts) - node.attrs.int("num_scan_inputs", 0)

        states, outputs = range(self._states), range(len(node.outputs))
        self._unchanged = {slot: start for slot in states if (start := self._fixed_value(slot))}
        used = [s for s in outputs if node.outputs[s].is_used and s not in self._unchanged]
        kept, read = self._needed(used)
        if node.op == "Loop" and node.opset < 11 and kept and min(kept) >= self._states > 0:
            self._unchanged.pop(0, None)  # These opsets want at least one state.
            kept, read = self._needed([0, *used])
        self._outputs = [slot for slot in outputs if slot not in kept]
        scanned = range(self._states, len(self._starts))
        unread = [slot for slot in scanned if self._arguments[slot] not in read]
        if len(unread) == len(scanned):
            unread = unread[1:]  # One has to set the number of iterations.
        self._inputs = [slot for slot in states if slot not in kept] + unread

    def _fixed_value(self, slot: int) -> Value | None:
        """The initial value of a state that the body hands on as it is."""
        start, result = self._starts[slot], self._results[slot]
        while (copy := result.produced_by("Identity")) is not None:
            result = copy.operands[0]
        if start is None or result is not self._arguments[slot]:
            return None
        # The runtime fails to load a body that dequantizes blocked weights from outside.
        if any(user.op == "DequantizeLinear" for user in result.users):
            return None
        # The runtime unwraps an optional state, so the body does not see what was passed.
        return start if can_copy(start) and "optional" not in start.type.containers else None

    def _needed(self, used: list[int]) -> tuple[set[int], set[Value]]:
        """The outputs that these depend on over any number of iterations, and the values read."""
        state_of = {
            self._arguments[slot]: slot
            for slot in range(self._states)
            if slot not in self._unchanged
        }
        kept, read = set(used), set()
        pending = [*self._body.outputs[: self._first_result], *(self._results[s] for s in used)]
        pending += [v for node in self._body.nodes() if not node.outputs for v in node.reads()]
        while pending:
            value = pending.pop()
            if value in read or value.graph is not self._body:
                continue
            read.add(value)
            if value.producer is not None:
                pending += value.producer.reads()
            elif value in state_of:
                kept.add(state_of[value])
                pending.append(self._results[state_of[value]])
        return kept, read

    def is_empty(self) -> bool:
        return not (self._inputs or self._outputs)

    def apply(self, by: str) -> None:
        node, body = self._node, self._body
        _drop_results(body, [slot + self._first_result for slot in self._outputs])
        for slot, start in self._unchanged.items():
            substitute([(self._arguments[slot], start), (node.outputs[slot], start)], by=by)
        inputs = [slot + self._first_input for slot in self._inputs]
        body.set_inputs(_without(body.input_ports, inputs))
        node.set_inputs(_without(node.inputs, inputs))
        node.set_outputs(_without(node.outputs, self._outputs))
        if node.op == "Scan":
            self._cut_attributes()

    def _cut_attributes(self) -> None:
        node = self._node
        states = self._states - sum(slot < self._states for slot in self._inputs)
        node.set_attr("num_scan_inputs", len(node.inputs) - states)
        for side, slots in (("input", self._inputs), ("output", self._outputs)):
            for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
                if name in node.attrs:
                    left = _without(node.attrs.ints(name), [s - self._states for s in slots])
                    node.set_attr(name, left or None)


def _drop_results(body: Graph, slots: list[int]) -> None:
    body.set_outputs(_without(body.output_ports, slots))
    remove_dead(node for node in body.nodes() if node.outputs)
    body.initializers = {value: None for value in body.initializers if value.is_used}


def _without(items: Sequence[_Item], slots: Iterable[int]) -> list[_Item]:
    dropped = set(slots)
    return [item for slot, item in enumerate(items) if slot not in dropped]
