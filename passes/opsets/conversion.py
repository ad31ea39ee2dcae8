"""Taking one node to the next opset, up or down: what a converter is given, and their table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphmill.ir import Const, Dim, Node, Value, editing
from graphmill.ir.builder import Builder, Operand, Parameter
from graphmill.ir.schemas import PARAMETERS, find_schema
from graphmill.passes import Decline

Outcome: TypeAlias = Node | Value | list[Value] | None
"""What replaces a node. None if its meaning is the same as it stands."""

_IDLE_ATTRIBUTES = {"saturate", "round_mode"}
"""They concern only element types that came with them."""


class Conversion(Builder):
    """Reads a node as its own opset does, and stages its replacement in the neighbouring one."""

    def __init__(self, root: Node, source: int) -> None:
        super().__init__(root.graph)
        self.root = root
        self.attrs = root.attrs
        """With the defaults of the opset that the node comes from."""
        self.settings: dict[str, Any] = dict(root.attrs)
        """The attributes that are written, and the inputs that are attributes in some opset."""
        self.operands = list(root.inputs)
        """The other inputs."""
        schema = find_schema(root.op, source)
        self._defaults = schema.defaults if schema else {}
        for name in PARAMETERS.get(root.op, ()):
            if schema and (slot := schema.input_index.get(name)) is not None:
                del self.operands[slot:]
                if (value := root.input(slot)) is not None:
                    self.settings[name] = value

    @property
    def x(self) -> Value:
        return self.root.operands[0]

    @property
    def rank(self) -> int:
        """That of the first input."""
        if self.x.rank is None:
            raise Decline("the rank is unknown")
        return self.x.rank

    def dim(self, axis: int) -> Dim | None:
        return None if self.x.shape is None else self.x.shape[axis]

    def size(self, axis: int) -> Value:
        """The first input's size on an axis, as a vector of one element."""
        if isinstance(dim := self.dim(axis), int):
            return self.const([dim])
        end = axis + 1 or 2**31 - 1
        return self.op.Slice(self.op.Shape(self.x), starts=[axis], ends=[end])

    def spread(self, given: Value, places: list[int], rest: Value, length: int) -> Value:
        """The vector `rest` of this length, with the given entries at these places."""
        picks = [length + places.index(at) if at in places else at for at in range(length)]
        if isinstance(given, Const) and isinstance(rest, Const):
            return self.const(np.concatenate([rest.array(), given.array()])[picks])
        return self.op.Gather(self.op.Concat(rest, given, axis=0), picks)

    def known(self, name: str) -> tuple[int, ...] | None:
        """A setting's integers: none if it is absent, None if only a run can tell."""
        setting = self.settings.get(name, ())
        if isinstance(setting, Value):
            return () if setting.shape == (0,) else setting.ints()
        return setting if isinstance(setting, tuple) else (setting,)

    def ints(self, name: str) -> tuple[int, ...]:
        if (items := self.known(name)) is None:
            raise Decline(f"{name} must be constant")
        return items

    def again(self, *operands: Operand, op: str = "", **changes: Parameter) -> Node:
        """Stage the node anew, with other operands or settings. None leaves a setting out."""
        op = op or self.root.op
        kept = {name: item for name, item in self.settings.items() if not self.is_idle(name, op)}
        outputs = len(self.root.outputs)
        return self.node_with_outputs(outputs, op, *(operands or self.operands), **kept | changes)

    def is_idle(self, name: str, op: str) -> bool:
        """Whether the new opset lacks this attribute, and it has no effect here."""
        schema = find_schema(op, self.graph.header.opset)
        if name not in self.attrs or schema is None:
            return False
        if name in schema.attribute_kinds or name in schema.input_index:
            return False
        if name == "dilations":
            return set(self.attrs[name]) <= {1}
        default = self._defaults.get(name)
        return name in _IDLE_ATTRIBUTES or (bool(default) and default == self.attrs.entries[name])

    def apply(self, results: list[Value], by: str) -> list[Node]:
        """Put what is staged in the node's place, and return the new nodes."""
        root = self.root
        staged = {*self.constants, *(value for node in self.staged for value in node.outputs)}
        nodes = self.commit(results, before=root, hint=root.name or root.output.name)
        for node in nodes:
            editing.inherit(node, [root], by)
        if nodes:
            last = nodes[-1]
            last.name, last.doc, last.metadata = root.name, root.doc, root.metadata
        pairs = list(zip(root.outputs, results, strict=False))
        for old, new in pairs:
            if new in staged:
                new.name, new.declared, new.marks = old.name, old.declared, old.marks
                if not isinstance(new, Const):
                    new.type = old.type
        editing.substitute(pairs, by=by)
        reads = root.operands
        editing.discard(root)
        editing.remove_dead(value.producer for value in reads if value.producer)
        for value in reads:
            if not value.is_used:
                value.graph.initializers.pop(value, None)
        return nodes


Convert: TypeAlias = Callable[[Conversion], Outcome]


@dataclass(frozen=True)
class Converter:
    name: str
    """What its firings are counted as."""
    convert: Convert


CONVERTERS: dict[tuple[str, int, int], Converter] = {}
"""By operator, the opset that the node comes from and the one that it goes to."""


def up(name: str, version: int, *ops: str) -> Callable[[Convert], Convert]:
    """Register a function that takes these operators to the opset that changed them."""
    return _registers(name, ops, version - 1, version)


def down(name: str, version: int, *ops: str) -> Callable[[Convert], Convert]:
    """Register a function that takes these operators below the opset that changed them."""
    return _registers(name, ops, version, version - 1)


def _registers(
    name: str, ops: tuple[str, ...], source: int, target: int
) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        for op in ops:
            assert (op, source, target) not in CONVERTERS
            CONVERTERS[op, source, target] = Converter(name, convert)
        return convert

    return register
