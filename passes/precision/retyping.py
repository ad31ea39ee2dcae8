"""Moving nodes from one element type to another, with Casts where they meet those that stay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphmill.ir import Const, Declared, DType, Graph, Node, Port, Tensor, Value, editing
from graphmill.ir.attributes import Attr
from graphmill.ir.interface import required_declaration
from graphmill.passes import PassBase, PassRefused
from graphmill.passes.precision.slots import INDIFFERENT_OPS, TYPE_ATTRIBUTES, Slots, movable_slots
from graphmill.passes.precision.tensors import converted, finite_range

_COPIED_BYTES = 1024
"""A constant up to this size that is needed in both types is stored in both."""


class Retyping:
    """A plan, which `keep_idle_regions` may narrow and `apply` carries out."""

    def __init__(
        self,
        model: Graph,
        source: DType,
        target: DType,
        *,
        stays: Callable[[Node], bool],
        keep_io_types: bool,
        by: PassBase,
    ) -> None:
        self._model, self._source, self._target, self._by = model, source, target, by
        self._keep_io_types = keep_io_types
        self.moves: dict[Node, Slots] = {
            node: slots
            for node in model.walk()
            if node.op != "Constant"
            and not any(map(stays, node.walk()))
            and (slots := movable_slots(node, source, target))
        }

    def keep_idle_regions(self, gains: Callable[[Node], bool]) -> None:
        """Leave each connected region alone in which no node gains: it would only cost Casts."""
        pending = [node for node in self.moves if gains(node)]
        reached = set(pending)
        while pending:
            node = pending.pop()
            slots = self.moves[node]
            inputs = [node.inputs[slot] for slot in slots.inputs]
            near = [value.producer for value in inputs if value is not None]
            near += [user for slot in slots.outputs for user in node.outputs[slot].users]
            for other in near:
                if other is not None and other in self.moves and other not in reached:
                    reached.add(other)
                    pending.append(other)
        self.moves = {node: slots for node, slots in self.moves.items() if node in reached}

    def apply(self) -> bool:
        self._keep_shared_casts()
        graphs = list(self._model.graphs())
        values = [v for graph in graphs for v in graph.values() if v.dtype is self._source]
        casts = [user for value in values for user in value.users if user.op == "Cast"]
        casts += [node for node in self.moves if node.op == "Cast"]
        moved = {node.outputs[slot] for node, slots in self.moves.items() for slot in slots.outputs}
        for graph in filter(self._ports_move, graphs):
            moved.update(self._retype_ports(graph))
        for node in self.moves:
            self._retype_attribute(node)
        for value in moved:
            value.type = replace(value.type, dtype=self._target)
            value.declared = self._retyped(value.declared)
        served = [self._serve(value) for value in values]
        for cast in casts:
            if cast.is_live and cast.operands[0].dtype is cast.output.dtype is self._target:
                cast.graph.replace(cast, cast.operands, by=self._by)
        return bool(moved or self.moves) or any(served)

    def _keep_shared_casts(self) -> None:
        """A Cast whose result is needed in the old type must not take a detour through the new."""
        for node in [node for node in self.moves if node.op == "Cast"]:
            wanted = [self._wanted(user, slot, self._target) for user, slot in node.output.uses]
            if self._source in wanted or not all(map(self._ports_move, node.output.output_of)):
                del self.moves[node]

    def _ports_move(self, graph: Graph) -> bool:
        return not self._keep_io_types if graph.owner is None else graph.owner in self.moves

    def _retype_ports(self, graph: Graph) -> list[Value]:
        """Returns the inputs that move. A Loop's counter and what has a default do not."""
        counters = 1 if graph.owner is not None and graph.owner.op == "Loop" else 0
        inputs = [
            value
            for value in graph.inputs[counters:]
            if value.dtype is self._source and value.default is None
        ]
        graph.set_inputs(
            self._retyped_port(port) if port.value in inputs else port for port in graph.input_ports
        )
        graph.set_outputs(
            self._retyped_port(port) if port.value.dtype is self._source else port
            for port in graph.output_ports
        )
        return inputs

    def _retyped_port(self, port: Port) -> Port:
        is_interface = port.value.graph.owner is None
        declared = required_declaration(port) if is_interface else port.declared
        return replace(port, declared=self._retyped(declared))

    def _retyped(self, declared: Declared | None) -> Declared | None:
        return declared and replace(declared, dtype=self._target)

    def _retype_attribute(self, node: Node) -> None:
        name = TYPE_ATTRIBUTES.get(node.op)
        if name is None or not self.moves[node].outputs:
            return
        if node.op == "ConstantOfShape":
            fill = node.attrs.tensor(name, Tensor.of([0], DType.FLOAT))
            self._check_fit(fill, node)
            node.set_attr(name, converted(fill, self._target, self._by.context))
        else:
            node.set_attr(name, int(self._target))

    def _wanted(self, user: Node, slot: int, present: DType) -> DType:
        if user.op in INDIFFERENT_OPS:
            return present
        moves = user in self.moves and slot in self.moves[user].inputs
        return self._target if moves else self._source

    def _serve(self, value: Value) -> bool:
        """Give a twin of the other type to those who need it. True if any did."""
        other = self._source if value.dtype is self._target else self._target
        uses = [
            (user, slot)
            for user, slot in value.uses
            if self._wanted(user, slot, value.dtype) is other or self._expands(value, user)
        ]
        graphs = [
            graph
            for graph in dict.fromkeys(value.output_of)
            if self._ports_move(graph) == (other is self._target)
        ]
        if not (uses or graphs):
            return False
        is_shared = len(uses) < len(value.uses) or len(graphs) < len(set(value.output_of))
        if isinstance(value, Const) and not (is_shared and value.tensor.nbytes > _COPIED_BYTES):
            twin: Value = self._constant(value, uses)
        elif (cast := value.produced_by("Cast")) and cast.operands[0].dtype is other and not graphs:
            twin = cast.operands[0]
        else:
            twin = self._cast(value, other)
        for user, slot in uses:
            user.set_input(slot, twin)
        for graph in graphs:
            ports = graph.output_ports
            graph.set_outputs(replace(p, value=twin) if p.value is value else p for p in ports)
        if self._model in graphs or (isinstance(value, Const) and not is_shared):
            value.name, twin.name = twin.name, value.name
        if not value.is_used:
            value.graph.initializers.pop(value, None)
            editing.remove_dead([value.producer] if value.producer else [])
        return True

    def _expands(self, value: Value, user: Node) -> bool:
        """Whether this is a constant that is only stored in the old type, and cast to the new."""
        is_cast = user.op == "Cast" and user.attrs.int("to") == self._target
        return isinstance(value, Const) and is_cast and "keep_precision" not in user.marks

    def _constant(self, value: Const, uses: list[tuple[Node, int]]) -> Const:
        for user, slot in uses:
            if not (user.op == "Slice" and slot in (1, 2)):  # A Slice clamps its bounds anyway.
                self._check_fit(value.tensor, user)
        tensor = converted(value.tensor, self._target, self._by.context)
        name = value.graph.fresh_name(f"{value.name}_{self._target}")
        twin = Const(value.graph, name, tensor)
        value.graph.initializers[twin] = None
        return twin

    def _check_fit(self, tensor: Tensor, user: Node) -> None:
        if not self._target.is_integer:
            return
        lowest, highest = self._target.limits
        for end in finite_range(tensor):
            if not lowest <= end <= highest:
                reason = f"its constant {end:.0f} does not fit {self._target}; exclude the node"
                raise PassRefused(user, reason)

    def _cast(self, value: Value, dtype: DType) -> Value:
        """It follows the value at once, so that one Cast serves all users, in bodies too."""
        graph, producer = value.graph, value.producer
        cast = Node(
            graph,
            "Cast",
            [value],
            {"to": Attr.of(int(dtype))},
            [graph.fresh_name(f"{value.name}_{dtype}")],
            name=graph.fresh_name(f"{value.name}_Cast"),
        )
        cast.output.type = replace(value.type, dtype=dtype)
        editing.inherit(cast, [], self._by.name)
        graph.insert(cast, before=producer.next if producer else graph.first)
        return cast.output
