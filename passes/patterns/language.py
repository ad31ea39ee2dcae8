"""Patterns: how they are written, and how each kind matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from graphmill.ir import Const, Node, Value
from graphmill.ir.schemas import BROADCASTING_OPS, COMMUTATIVE_OPS, PARAMETERS
from graphmill.passes.patterns.constants import is_number, may_broadcast
from graphmill.passes.patterns.parameters import Literal, parameter_equals, parameter_value

Captured: TypeAlias = Value | Node | None
Operand: TypeAlias = "Pattern | float"
Inputs: TypeAlias = "tuple[tuple[str, Inputs | None], ...]"
"""For each input of a node its `kind_of`, and the same for its own inputs if they are known."""

_ASSOCIATIVE_OPS = (("Add",), ("Mul",))
_MAX_OUTLINED = 16


class Binding(NamedTuple):
    """One way in which a pattern lies on the graph."""

    captures: Mapping[str, Captured] = {}
    nodes: tuple[Node, ...] = ()
    fault: str = ""
    """The first constraint that fails. The match goes on, so that the reason can be counted."""

    def capture(self, name: str, item: Captured) -> Iterator[Binding]:
        if name not in self.captures:
            yield Binding({**self.captures, name: item}, self.nodes, self.fault)
        elif self.captures[name] is item:
            yield self

    def unless(self, holds: bool, fault: str) -> Binding:
        return self if holds or self.fault else Binding(self.captures, self.nodes, fault)


class Pattern:
    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        """Each way to match a value that `user` reads. The root has no user."""
        raise NotImplementedError

    def roots(self) -> frozenset[str] | None:
        """The operators that can produce a matching value. None if it need not have a producer."""
        return None

    def admits(self, kind: str, inputs: Inputs | None = None) -> bool:
        """False if no value of this `kind_of`, from inputs of those outlines, can match."""
        return True

    def children(self) -> Sequence[Pattern]:
        return ()

    def walk(self) -> Iterator[Pattern]:
        yield self
        for child in self.children():
            yield from child.walk()

    def named(self, name: str) -> Pattern:
        """Capture the node. A rule that takes this name as a Value gets the node's first output."""
        return Named(self, name)

    def single_use(self) -> Pattern:
        """No other node reads the value, no body captures it, and it is not an output."""
        return SingleUse(self)

    def where(self, predicate: Callable[[Value], bool]) -> Pattern:
        """Match only the values for which the predicate holds. The others are not counted."""
        return Where(self, predicate)

    def optional(self) -> Pattern:
        """This node, or just its first input."""
        operator = next(part for part in self.walk() if isinstance(part, Op))
        return Skippable(self, operator.operands[0])

    def __or__(self, other: Operand) -> Pattern:
        return Either(self, _pattern(other))

    def __ror__(self, other: float) -> Pattern:
        return Either(_pattern(other), self)

    def __add__(self, other: Operand) -> Pattern:
        return op.Add(self, other)

    def __radd__(self, other: float) -> Pattern:
        return op.Add(other, self)

    def __sub__(self, other: Operand) -> Pattern:
        return op.Sub(self, other)

    def __rsub__(self, other: float) -> Pattern:
        return op.Sub(other, self)

    def __mul__(self, other: Operand) -> Pattern:
        return op.Mul(self, other)

    def __rmul__(self, other: float) -> Pattern:
        return op.Mul(other, self)

    def __truediv__(self, other: Operand) -> Pattern:
        return op.Div(self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return op.Div(other, self)


@dataclass(frozen=True, eq=False)
class Capture(Pattern):
    """Any value, or an input that is left out. The same name twice is the same value."""

    name: str

    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        return state.capture(self.name, value)


@dataclass(frozen=True, eq=False)
class Number(Pattern):
    """A constant filled with a number, which provably does not broadcast its partner."""

    number: float

    def admits(self, kind: str, inputs: Inputs | None = None) -> bool:
        return kind == "Constant"

    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        if not (isinstance(value, Const) and is_number(value, self.number)):
            return
        if user is not None and user.op in BROADCASTING_OPS:
            partners = [other for other in user.operands if other is not value] or [value]
            harmless = any(not may_broadcast(value, partner) for partner in partners)
            state = state.unless(harmless, "constant broadcasts")
        yield state


@dataclass(frozen=True, eq=False)
class Op(Pattern):
    """A node of one of some operators. Inside a pattern it stands for its first output."""

    ops: tuple[str, ...]
    operands: tuple[Pattern, ...]
    parameters: Mapping[str, Pattern | Literal]
    takes_more: bool = False
    takes_any_output: bool = False

    def any_output(self) -> Op:
        """Stand for whichever output of the node, as of a Split."""
        return replace(self, takes_any_output=True)

    def roots(self) -> frozenset[str]:
        return frozenset(self.ops)

    def admits(self, kind: str, inputs: Inputs | None = None) -> bool:
        if kind not in self.ops or inputs is None:
            return kind in self.ops
        if self.ops in _ASSOCIATIVE_OPS and len(self.operands) > 2:
            # The operands may lie at any depth of the chain.
            below = [part for part in inputs if part[0] == kind]
            if not below or any(deeper is None for _, deeper in below):
                return bool(below)
            inputs = (*inputs, *(part for _, deeper in below for part in deeper or ()))
            if any(part == (kind, None) for part in inputs):
                return True
        return all(
            operand.admits("") or any(operand.admits(*part) for part in inputs)
            for operand in self.operands
        )

    def children(self) -> Sequence[Pattern]:
        return [*self.operands, *(v for v in self.parameters.values() if isinstance(v, Pattern))]

    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        if value is None or (node := value.producer) is None or node.op not in self.ops:
            return iter(())
        if user is not None and node.graph is not user.graph:
            return iter(())
        if value is not node.outputs[0] and not self.takes_any_output:
            return iter(())
        return self._match_node(node, state)

    def _match_node(self, node: Node, state: Binding) -> Iterator[Binding]:
        settings: list[tuple[Pattern, Value | None, Node]] = []
        for name, wanted in self.parameters.items():
            if isinstance(wanted, Pattern):
                settings.append((wanted, parameter_value(node, name), node))
            elif not parameter_equals(node, name, wanted):
                return
        for leaves, nodes in self._arrangements(node):
            if not self._fits(leaves):
                continue
            parts = [(part, *leaf) for part, leaf in zip(self.operands, leaves, strict=True)]
            start = Binding(state.captures, state.nodes + nodes, state.fault)
            yield from _match_all(parts + settings, 0, start)

    def _fits(self, leaves: Sequence[_Leaf]) -> bool:
        """Looking at all operands' kinds is far cheaper than starting to match the first."""
        for slot, operand in self._choosy:  # noqa: SIM110 (a generator costs more than the test)
            if not operand.admits(kind_of(leaves[slot][0])):
                return False
        return True

    @cached_property
    def _choosy(self) -> list[tuple[int, Pattern]]:
        return [(slot, part) for slot, part in enumerate(self.operands) if not part.admits("")]

    def _arrangements(self, node: Node) -> Iterator[tuple[Sequence[_Leaf], tuple[Node, ...]]]:
        """The ways to hand the node's inputs to the operands, each with the nodes that it spans."""
        count = len(self.operands)
        if self.ops in _ASSOCIATIVE_OPS and count > 2:
            for leaves, nodes in _groupings(node, count):
                yield from ((order, nodes) for order in permutations(leaves))
            return
        if len(node.inputs) > count and not self.takes_more and _has_inputs_after(node, count):
            return
        leaves = [(node.input(slot), node) for slot in range(count)]
        yield leaves, (node,)
        if node.op in COMMUTATIVE_OPS and count == len(node.inputs) == 2:
            yield leaves[::-1], (node,)


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    first: Pattern
    second: Pattern

    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        yield from self.first.match(value, user, state)
        yield from self.second.match(value, user, state)

    def roots(self) -> frozenset[str] | None:
        first, second = self.first.roots(), self.second.roots()
        return first | second if first and second else None

    def admits(self, kind: str, inputs: Inputs | None = None) -> bool:
        return self.first.admits(kind, inputs) or self.second.admits(kind, inputs)

    def children(self) -> Sequence[Pattern]:
        return self.first, self.second


class Skippable(Either):
    """A node that may be missing. What is said of it holds only where it is there."""

    def named(self, name: str) -> Pattern:
        return Skippable(self.first.named(name), self.second)

    def single_use(self) -> Pattern:
        return Skippable(self.first.single_use(), self.second)


@dataclass(frozen=True, eq=False)
class _Wrapper(Pattern):
    inner: Pattern

    def roots(self) -> frozenset[str] | None:
        return self.inner.roots()

    def admits(self, kind: str, inputs: Inputs | None = None) -> bool:
        return self.inner.admits(kind, inputs)

    def children(self) -> Sequence[Pattern]:
        return (self.inner,)


@dataclass(frozen=True, eq=False)
class Named(_Wrapper):
    name: str

    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        for binding in self.inner.match(value, user, state):
            yield from binding.capture(self.name, value and value.producer)


class SingleUse(_Wrapper):
    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        for binding in self.inner.match(value, user, state):
            if value is None or value.only_user is not None:
                yield binding
            else:
                producer = value.producer.op if value.producer else "input"
                label = self.inner.name if isinstance(self.inner, Named | Capture) else producer
                yield binding.unless(False, f"{label} has another user")


@dataclass(frozen=True, eq=False)
class Where(_Wrapper):
    predicate: Callable[[Value], bool]

    def match(self, value: Value | None, user: Node | None, state: Binding) -> Iterator[Binding]:
        if value is not None and self.predicate(value):
            return self.inner.match(value, user, state)
        return iter(())


@dataclass(frozen=True)
class OpMaker:
    ops: tuple[str, ...]

    def __call__(self, *operands: Operand | EllipsisType, **parameters: Pattern | Literal) -> Op:
        """A last operand of `...` accepts any further inputs."""
        parts: list[Pattern] = []
        for part in (_pattern(item) for item in operands if not isinstance(item, EllipsisType)):
            chains = isinstance(part, Op) and part.ops == self.ops and len(part.operands) > 1
            parts += part.children() if chains and self.ops in _ASSOCIATIVE_OPS else [part]
        return Op(self.ops, tuple(parts), parameters, takes_more=... in operands)


class _Operators:
    def __getattr__(self, name: str) -> OpMaker:
        if name.startswith("_"):
            raise AttributeError(name)
        return OpMaker((name,))

    def __getitem__(self, names: str | Sequence[str]) -> OpMaker:
        """`op["Relu", "Abs"](p.x)` is either; `op["ai.onnx.ml::Scaler"]` is in another domain."""
        return OpMaker((names,) if isinstance(names, str) else tuple(names))


class _Captures:
    def __getattr__(self, name: str) -> Pattern:
        if name.startswith("_"):
            raise AttributeError(name)
        return Capture(name)


op = _Operators()
p = _Captures()

_Leaf: TypeAlias = tuple[Value | None, Node]


def kind_of(value: Value | None) -> str:
    """The operator that makes a value: `Constant` for any constant, and nothing for an input."""
    if isinstance(value, Const):
        return "Constant"
    return value.producer.op if value and value.producer else ""


def outline(node: Node) -> Inputs:
    """The operators of the two levels before a node."""
    parts: list[tuple[str, Inputs | None]] = []
    for value in node.inputs:
        inputs = value.producer.inputs if value is not None and value.producer else ()
        is_wide = len(inputs) > _MAX_OUTLINED
        deeper = None if is_wide else tuple([(kind_of(inner), None) for inner in inputs])
        parts.append((kind_of(value), deeper))
    return tuple(parts)


def _pattern(operand: Operand) -> Pattern:
    return operand if isinstance(operand, Pattern) else Number(operand)


def _match_all(
    parts: Sequence[tuple[Pattern, Value | None, Node]], index: int, state: Binding
) -> Iterator[Binding]:
    if index == len(parts):
        yield state
        return
    pattern, value, user = parts[index]
    for binding in pattern.match(value, user, state):
        yield from _match_all(parts, index + 1, binding)


def _has_inputs_after(node: Node, count: int) -> bool:
    """Parameters do not count: one that a pattern leaves out matches anything."""
    slots = node.schema.input_index if node.schema else {}
    free = {slots.get(name) for name in PARAMETERS.get(node.op, ())}
    rest = range(count, len(node.inputs))
    return any(node.inputs[slot] is not None and slot not in free for slot in rest)


def _groupings(node: Node, count: int) -> Iterator[tuple[list[_Leaf], tuple[Node, ...]]]:
    """The ways to read the tree of one operator that ends in this node as `count` operands."""

    def branch(value: Value | None, size: int) -> Iterator[tuple[list[_Leaf], tuple[Node, ...]]]:
        if size == 1:
            yield [(value, node)], ()
        elif value and (inner := value.produced_by(node.op)) and inner.graph is node.graph:
            yield from _groupings(inner, size)

    for size in range(1, count):
        for left, left_nodes in branch(node.input(0), size):
            for right, right_nodes in branch(node.input(1), count - size):
                yield left + right, (node, *left_nodes, *right_nodes)
