"""Nodes: one operator with its inputs, attributes and outputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from graphmill.ir.attributes import Attr, AttrKind, Attrs, AttrValue
from graphmill.ir.dtypes import DType
from graphmill.ir.ledger import active_ledger
from graphmill.ir.schemas import COMMUTATIVE_OPS, RANDOM_OPS, Schema, find_schema, operator_name
from graphmill.ir.tensor import Tensor
from graphmill.ir.value import Const, Marks, Value

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph

_WIDE = 64


class Node:
    """A node belongs to one graph, and takes part in it from `Graph.insert` to `Graph.remove`."""

    def __init__(
        self,
        graph: Graph,
        op_type: str,
        inputs: Iterable[Value | None] = (),
        attrs: Mapping[str, Attr] | None = None,
        outputs: Sequence[str] = ("",),
        *,
        domain: str = "",
        name: str = "",
    ) -> None:
        self.graph = graph
        self.op_type = op_type
        self.domain = domain
        self.op = operator_name(domain, op_type, graph.header.opset)
        """`Relu` for a standard operator, `domain::Name` for any other; see `operator_name`."""
        self.name = name
        self.inputs = tuple(inputs)
        self._draft: list[Value | None] = []
        """The inputs of a wide node, from a `reroute` until they are next read."""
        self.overload = ""
        self.doc = ""
        self.metadata: dict[str, str] = {}
        self.extra: dict[str, Any] = {}
        """Fields of the file's node that the IR has no use for, as JSON."""
        self.marks: Marks = {}
        self.sources: tuple[str, ...] = ()
        """The nodes of the source model that this one stands for."""
        self.rules: tuple[str, ...] = ()
        """The rules and passes that made it."""
        self.is_live = False
        self.is_stale = True
        """Whether shape inference has to look at this node again."""
        self.previous: Node | None = None
        self.next: Node | None = None
        self.set_attrs(attrs or {})
        constant = _constant(self.attrs) if self.op == "Constant" else None
        self.outputs: tuple[Value, ...] = ()
        self.set_outputs(
            Const(graph, label, constant) if constant else Value(graph, label) for label in outputs
        )

    def __repr__(self) -> str:
        inputs = ", ".join(value.name if value else "" for value in self.inputs)
        return f"{', '.join(value.name for value in self.outputs)} = {self.op}({inputs})"

    @cached_property
    def inputs(self) -> tuple[Value | None, ...]:
        """None is an optional input that is left out."""
        inputs, self._draft = tuple(self._draft), []
        return inputs

    @property
    def label(self) -> str:
        """What messages call this node."""
        return self.name or f"{self.op} -> {self.outputs[0].name if self.outputs else 'nothing'}"

    @property
    def opset(self) -> int:
        """The version of this node's domain in its model, or 0 if that is not imported."""
        return self.graph.header.version_of(self.domain)

    @property
    def schema(self) -> Schema | None:
        return find_schema(self.op, self.opset)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        """The inputs that are not left out."""
        return [value for value in self.inputs if value is not None]

    def input(self, slot: int | str) -> Value | None:
        """An input by its position, or by its name in the schema."""
        if isinstance(slot, str):
            schema = self.schema
            if schema is None or slot not in schema.input_index:
                return None
            slot = schema.input_index[slot]
        return self.inputs[slot] if slot < len(self.inputs) else None

    # Parameters read alike whether this opset has them as an attribute or as an input.

    def has(self, parameter: str) -> bool:
        return parameter in self.attrs or self.input(parameter) is not None

    def ints(self, parameter: str, default: Sequence[int] = ()) -> tuple[int, ...] | None:
        """A parameter's integers: `default` if it is absent, None if only a run can tell."""
        if (value := self.input(parameter)) is not None:
            return value.ints()
        attr = self.attrs.find(parameter)
        return tuple(default) if attr is None else attr.items

    def floats(self, parameter: str, default: Sequence[float] = ()) -> tuple[float, ...] | None:
        """A parameter's numbers: `default` if it is absent, None if only a run can tell."""
        if (value := self.input(parameter)) is not None:
            return tuple(value.array().ravel().tolist()) if isinstance(value, Const) else None
        attr = self.attrs.find(parameter)
        return tuple(default) if attr is None else attr.items

    @property
    def is_random(self) -> bool:
        if self.op == "Dropout":
            return any(self.ints("training_mode", [0]) or [1]) and self.floats("ratio") != (0,)
        return self.op in RANDOM_OPS

    @property
    def is_pure(self) -> bool:
        """Whether equal inputs are known to give equal outputs."""
        return all(node.schema is not None and not node.is_random for node in self.walk())

    def key(self) -> Hashable:
        """Equal for pure nodes that compute the same thing."""
        return self._key({})

    def _key(self, local: dict[Value, Hashable]) -> Hashable:
        """`local` numbers the values of the bodies around, so that equal bodies compare equal."""
        inputs = [local.get(value, value) if value else None for value in self.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        # With three operands the order decides how a float sum rounds.
        unordered = self.op in COMMUTATIVE_OPS and len(inputs) == 2
        attrs = self.attrs
        bodies = tuple(_body_key(body, local) for body in self.bodies)
        if bodies:
            plain = {k: a for k, a in attrs.entries.items() if a.kind.item is not AttrKind.GRAPH}
            attrs = Attrs(plain, {})
        return (
            self.op,
            self.overload,
            frozenset(inputs) if unordered else tuple(inputs),
            attrs.key(),
            bodies,
            tuple(bool(value.name) for value in self.outputs),
        )

    def walk(self) -> Iterator[Node]:
        """This node and all in its bodies, at any depth."""
        yield self
        for body in self.bodies:
            yield from body.walk()

    def captures(self) -> list[Value]:
        """The values from outside that the bodies read."""
        inside = {graph: None for body in self.bodies for graph in body.graphs()}
        read = [value for graph in inside for node in graph.nodes() for value in node.operands]
        read += [value for graph in inside for value in graph.outputs]
        return list(dict.fromkeys(value for value in read if value.graph not in inside))

    def reads(self) -> list[Value]:
        """All that must exist before this node runs: its operands and captures."""
        return self.operands + self.captures() if self.bodies else self.operands

    def set_inputs(self, inputs: Iterable[Value | None]) -> None:
        inputs = tuple(inputs)
        if self.is_live:
            if ledger := active_ledger():
                ledger.rewiring(self, inputs)
            self.unlink_inputs()
        self.inputs, self._draft = inputs, []
        if self.is_live:
            self.link_inputs()
        self.mark_stale()

    def set_input(self, slot: int, value: Value | None) -> None:
        inputs = [*self.inputs, *[None] * (slot + 1 - len(self.inputs))]
        inputs[slot] = value
        self.set_inputs(inputs)

    def reroute(self, slot: int, old: Value, new: Value) -> None:
        """Read an equal value in this slot. Costs the same however many inputs there are."""
        del old.uses[self, slot]
        new.uses[self, slot] = None
        if not self._draft and len(self.inputs) > _WIDE:
            self._draft = list(self.inputs)
            del self.inputs
        if self._draft:
            self._draft[slot] = new
        else:
            self.inputs = (*self.inputs[:slot], new, *self.inputs[slot + 1 :])
        if new.type != old.type or isinstance(new, Const):
            self.mark_stale()

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        self.outputs = tuple(outputs)
        for value in self.outputs:
            value.producer, value.graph = self, self.graph
        self.mark_stale()

    def set_attrs(self, entries: Mapping[str, Attr]) -> None:
        schema = self.schema
        self.attrs = Attrs(dict(entries), schema.defaults if schema else {})
        self.bodies: tuple[Graph, ...] = tuple(
            body
            for _, attr in sorted(entries.items())
            if attr.kind in (AttrKind.GRAPH, AttrKind.GRAPHS)
            for body in attr.items
        )
        """In the order of their attributes' names, so `else_branch` precedes `then_branch`."""
        for body in self.bodies:
            body.owner = self
        self.mark_stale()

    def set_attr(self, name: str, value: AttrValue | None) -> None:
        """None removes the attribute."""
        entries = dict(self.attrs.entries)
        if value is None:
            entries.pop(name, None)
        else:
            schema = self.schema
            entries[name] = Attr.of(value, schema.attribute_kinds.get(name) if schema else None)
        if self.is_live and not self.bodies and (ledger := active_ledger()):
            ledger.editing(self)
        self.set_attrs(entries)

    def mark_stale(self) -> None:
        self.is_stale = True
        if self.is_live:
            self.graph.mark_stale()

    def link_inputs(self) -> None:
        for slot, value in enumerate(self.inputs):
            if value is not None:
                value.uses[self, slot] = None

    def unlink_inputs(self) -> None:
        for slot, value in enumerate(self.inputs):
            if value is not None:
                value.uses.pop((self, slot), None)


def _body_key(body: Graph, local: dict[Value, Hashable]) -> Hashable:
    for value in body.inputs:
        local[value] = len(local)
    for value in body.initializers:
        if isinstance(value, Const):
            local[value] = value.tensor.key()
    nodes = []
    for node in body.nodes():
        nodes.append(node._key(local))
        for value in node.outputs:
            local[value] = len(local)
    return len(body.inputs), tuple(nodes), tuple(local.get(out, out) for out in body.outputs)


_CONSTANT_TYPES = {AttrKind.FLOAT: DType.FLOAT, AttrKind.INT: DType.INT64}


def _constant(attrs: Attrs) -> Tensor | None:
    """What a Constant node holds, unless it is sparse or comes from a function's caller."""
    if len(attrs) != 1:
        return None
    [attr] = attrs.entries.values()
    if attr.ref:
        return None
    if attr.kind is AttrKind.TENSOR:
        return attrs.tensor(next(iter(attrs)))
    if attr.kind.item in (AttrKind.FLOAT, AttrKind.INT, AttrKind.STRING):
        return Tensor.of(attr.value, _CONSTANT_TYPES.get(attr.kind.item, DType.STRING))
    return None
