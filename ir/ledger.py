"""What has become of the source's nodes and tensors. It is kept only where a pass asks for it.

While passes run, the edits report here and the ledger follows objects, never names: a name may
pass to other values. Between runs it lies in the header's marks and refers to places in the graph,
so nodes and values carry nothing that could sway a pass.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from blake3 import blake3

from graphmill.ir.value import Const, Value

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph
    from graphmill.ir.node import Node

Holder: TypeAlias = "Node | Value"
_MARK = "ledger"
_active: ContextVar[Ledger | None] = ContextVar("ledger", default=None)
active_ledger = _active.get


@dataclass
class Origin:
    """A node or a tensor of the source."""

    name: str
    scope: list[str]
    """The way to its graph: a function if it lies in one, then each owner and its attribute."""
    op: str | None = None
    """None for a tensor."""
    dtype: int = 0
    sizes: list[int | None] | None = None
    rules: list[str] = field(default_factory=list)
    changed: bool = False
    """Whether what stands in a tensor's place may hold other values."""


class Ledger:
    def __init__(self, model: Graph) -> None:
        self.model = model
        self.origins: list[Origin] = []
        self.is_intact = True
        """False if the model was edited while no ledger followed it, or a pass failed midway."""
        self._held: dict[Holder, list[int]] = {}
        """The origins that each node or value stands for."""
        self._names: dict[Holder, str] = {}
        self._author = ""
        self._blamed: dict[Holder, str] = {}
        self._doubted: set[Value] = set()

    def start(self) -> None:
        """Take the model as it is now for the source."""
        self.origins, self._held, self.is_intact = [], {}, True
        for index, (scope, holder) in enumerate(_scoped_holders(self.model)):
            self._held[holder] = [index]
            if isinstance(holder, Value):
                self.origins.append(Origin(holder.name, scope, None, holder.dtype, _sizes(holder)))
            else:
                self.origins.append(Origin(holder.label, scope, holder.op))
        self._names = {holder: holder.name for holder in self._held}

    def load(self) -> None:
        """Take the mark out, so that no pass sees it and no archive holds it."""
        mark, holders = self.model.header.marks.pop(_MARK), _holders(self.model)
        self.is_intact = mark["wiring"] == _wiring(holders)
        if self.is_intact:
            self.origins = [Origin(**row | {"rules": [*row["rules"]]}) for row in mark["origins"]]
            self._held = {h: list(own) for h, own in zip(holders, mark["held"], strict=True) if own}
            self._names = {holder: holder.name for holder in self._held}

    def save(self) -> None:
        holders = _holders(self.model)
        self.model.header.marks[_MARK] = {
            "wiring": _wiring(holders) if self.is_intact else None,
            "origins": [vars(origin) for origin in self.origins],
            "held": [self._held.get(holder, []) for holder in holders],
        }

    def fates(self) -> list[tuple[Origin, list[Holder]]]:
        """Each origin with all that stands for it, in the order of the graph."""
        found: list[list[Holder]] = [[] for _ in self.origins]
        for holder in _holders(self.model):
            for index in self._held.get(holder, ()):
                found[index].append(holder)
        return list(zip(self.origins, found, strict=True))

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        """A pass answers for the edits that name no rule."""
        outer, self._author = self._author, name
        yield
        self._author = outer

    def settle(self, name: str) -> None:
        """After a pass that changed the model: note what it removed, renamed or retyped."""
        live = set(_holders(self.model))
        for holder in list(self._held):
            if holder not in live or holder.name != self._names.get(holder, holder.name):
                self._note(holder, self._blamed.get(holder, name))
            if holder not in live:
                del self._held[holder]
            elif isinstance(holder, Value):
                for origin in self._origins_of(holder):
                    if not origin.changed and _is_retyped(origin, holder):
                        origin.changed = True
                        _add(origin.rules, self._blamed.get(holder, name))
        self._names = {holder: holder.name for holder in self._held}
        self._blamed, self._doubted = {}, set()

    # What the edits report.

    def copied(self, old: Holder, new: Holder, by: str | None = None) -> None:
        """`new` stands for all that `old` does."""
        self.aliased(old, new)
        self._note(old, by or self._author)

    def aliased(self, old: Holder, new: Holder) -> None:
        """The same, where no rule has touched `old`."""
        if own := self._held.get(old):
            self._held[new] = list(dict.fromkeys([*self._held.get(new, ()), *own]))

    def substituting(self, old: Value, new: Value, by: str, *, exact: bool) -> None:
        """The readers of `old` are about to read `new`."""
        self._author = self._blamed[new] = by
        if new.producer is not None and old in new.producer.inputs:  # It is wrapped, and stays.
            self._doubt([old])
            return
        if not exact or (isinstance(old, Const) and not _are_equal(old, new)):
            self._doubt([old])
        self.copied(old, new)
        self._held.pop(old, None)

    def removing(self, node: Node) -> None:
        weights = [value for value in node.operands if value.producer is None]
        self._blamed[node] = self._author
        self._blamed |= dict.fromkeys([*node.outputs, *weights], self._author)
        for body in node.bodies:
            self._blamed |= dict.fromkeys([*body.inputs, *body.initializers], self._author)

    def rewiring(self, node: Node, inputs: Sequence[Value | None]) -> None:
        """A node is about to read other inputs, which need not equal its present ones."""
        if node.bodies and set(inputs) <= set(node.inputs):  # It only loses what it ignores.
            return
        is_alike = len(inputs) == len(node.inputs)
        for old, new in zip(node.inputs, inputs, strict=False):
            if old is not new and old and new and _are_equal(old, new):
                self.copied(old, new)
            elif old is not new:
                is_alike = False
        if not is_alike:
            self.editing(node)

    def editing(self, node: Node) -> None:
        """A node is about to compute something else."""
        self._note(node, self._author)
        self._doubt(_results(node))

    def _doubt(self, values: Iterable[Value]) -> None:
        """These values may differ from now on, and so may all that is computed from them."""
        pending = list(values)
        while pending:
            if (value := pending.pop()) in self._doubted:
                continue
            self._doubted.add(value)
            for origin in self._origins_of(value):
                origin.changed = True
            self._note(value, self._author)
            for node in (*value.users, *(body.owner for body in value.output_of)):
                pending += _results(node) if node else ()

    def _origins_of(self, holder: Holder) -> list[Origin]:
        return [self.origins[index] for index in self._held.get(holder, ())]

    def _note(self, holder: Holder, rule: str) -> None:
        for origin in self._origins_of(holder):
            _add(origin.rules, rule)


@contextmanager
def following(model: Graph, *, start: bool) -> Iterator[None]:
    """Keep the model's ledger up to date, if it has one or one is to be started."""
    if ledger_of(model) or not (start or _MARK in model.header.marks):
        yield
        return
    ledger = Ledger(model)
    if _MARK in model.header.marks:
        ledger.load()
    else:
        ledger.start()
    token = _active.set(ledger)
    try:
        yield
    except BaseException:
        ledger.is_intact = False
        raise
    finally:
        _active.reset(token)
        ledger.save()


def ledger_of(model: Graph) -> Ledger | None:
    """The ledger that is following this model."""
    ledger = active_ledger()
    return ledger if ledger and ledger.model is model else None


def _add(rules: list[str], rule: str) -> None:
    if rule not in rules:
        rules.append(rule)


def _results(node: Node) -> list[Value]:
    return [*node.outputs, *(value for body in node.bodies for value in body.inputs)]


def _are_equal(old: Value, new: Value) -> bool:
    if not (isinstance(old, Const) and isinstance(new, Const)):
        return False
    return old.tensor is new.tensor or old.tensor.key() == new.tensor.key()


def _sizes(value: Value) -> list[int | None] | None:
    shape = value.shape
    return None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]


def _is_retyped(origin: Origin, value: Value) -> bool:
    if origin.dtype and value.dtype and origin.dtype != value.dtype:
        return True
    if origin.sizes is None or (sizes := _sizes(value)) is None:
        return False
    return len(sizes) != len(origin.sizes) or any(
        a != b and None not in (a, b) for a, b in zip(origin.sizes, sizes, strict=True)
    )


def _holders(model: Graph) -> list[Holder]:
    return [holder for _, holder in _scoped_holders(model)]


def _scoped_holders(model: Graph) -> Iterator[tuple[list[str], Holder]]:
    yield from _within(model, [])
    for key, function in sorted(model.header.functions.items()):
        yield from _within(function.body, ["::".join(filter(None, key))])


def _within(graph: Graph, scope: list[str]) -> Iterator[tuple[list[str], Holder]]:
    yield from ((scope, value) for value in graph.values())
    for node in graph.nodes():
        yield scope, node
        for body in node.bodies:
            name = next(name for name, attr in node.attrs.entries.items() if body in attr.items)
            yield from _within(body, [*scope, node.label, name])


def _wiring(holders: list[Holder]) -> str:
    """A digest of what the places mean. Names do not count, since export may change them."""
    places: dict[Holder | None, int] = {holder: place for place, holder in enumerate(holders)}
    rows = [
        None if isinstance(holder, Value) else [holder.op, *map(places.get, holder.inputs)]
        for holder in holders
    ]
    return blake3(json.dumps(rows).encode()).hexdigest()
