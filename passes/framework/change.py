"""A rule's staged replacement: the conditions on every rule, and the edit itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from graphmill.ir import Const, Dim, Node, Type, Value, editing
from graphmill.passes.framework.avoiding import ADDS_AVOIDED, adds_avoided
from graphmill.passes.framework.match import Decline, Match
from graphmill.passes.framework.matcher import MatcherPass, Replacement
from graphmill.runtime.kernels import has_kernel

_FRESH_SYMBOL = re.compile(r"\b_")


class Change:
    """Raises Decline unless the replacement is safe and worth it. Only `apply` edits the graph."""

    def __init__(self, rule: MatcherPass, match: Match, replacement: Replacement) -> None:
        self._rule, self._match = rule, match
        values = [replacement] if isinstance(replacement, Value) else list(replacement)
        outputs = match.root.outputs
        values += [None] * (len(outputs) - len(values))
        self._pairs = {old: new for old, new in zip(outputs, values, strict=True) if new}
        self._pairs |= match.replacements
        self._nodes, self._constants = match.needed(list(self._pairs.values()))
        self._kept = {*self._pairs.values(), *(v for node in self._nodes for v in node.reads())}
        self._dead = self._find_dead()
        unreplaced = any(old.is_used and old not in self._pairs for old in outputs)
        if unreplaced and match.root not in self._dead:
            raise Decline("another output is used")
        self._growth = self._count_growth()
        self._check()

    def _check(self) -> None:
        for old, new in self._pairs.items():
            _check_type(old.type, new.type, self._rule.proves_shape)
        if not all(map(has_kernel, self._nodes)):
            raise Decline("the runtime has no kernel for this type")
        if adds_avoided(self._match.graph, self._nodes, self._dead):
            raise Decline(ADDS_AVOIDED)
        if any(map(_broadcasts_too_early, self._nodes)):
            raise Decline("the operator cannot broadcast in this opset")
        copies = [old for old, new in self._pairs.items() if editing.needs_copy(old, new)]
        if any(old.produced_by("Identity") or old.type.containers for old in copies):
            raise Decline("an output needs a node of its own")
        shared = any(
            node not in self._dead and self._kept.isdisjoint(node.outputs)
            for node in self._match.nodes
        )
        removed = sum(node.op != "Constant" for node in self._dead)
        if shared and len(self._nodes) + len(copies) > removed:
            raise Decline("a shared value would add nodes")
        least = self._match.least_saving
        if least is not None and removed - len(self._nodes) - len(copies) < least:
            raise Decline("too few nodes would go")
        if not self._match.context.can_grow(self._match.graph, self._growth):
            raise Decline("the model would grow")

    def _find_dead(self) -> dict[Node, None]:
        dead: dict[Node, None] = {}
        needs: dict[Node, Iterator[bool]] = {}
        pending = [old.producer for old in self._pairs]
        while pending:
            node = pending.pop()
            if node is None or node in dead:
                continue
            if not next(needs.setdefault(node, self._is_needed(node, dead)), False):
                dead[node] = None
                pending += [value.producer for value in node.operands]
        return dead

    def _is_needed(self, node: Node, dead: dict[Node, None]) -> Iterator[bool]:
        """Ends once it is not. Each answer goes on from the user that the last one stopped at."""
        for value in node.outputs:
            if value not in self._pairs:
                while value in self._kept or value.is_output:
                    yield True
                for user, _ in value.uses:
                    while user not in dead:
                        yield True

    def _dies(self, value: Value, dead: dict[Node, None]) -> bool:
        if value in self._pairs:
            return True
        if value in self._kept or value.is_output:
            return False
        return all(user in dead for user, _ in value.uses)

    def _count_growth(self) -> int:
        added = sum(constant.tensor.nbytes for constant in self._constants)
        # Whoever asks for a decomposition accepts its size.
        if not added or self._rule.undoes or self._rule.may_grow:
            return 0
        read = {v for node in self._dead for v in node.operands if isinstance(v, Const)}
        return added - sum(v.tensor.nbytes for v in read if self._dies(v, self._dead))

    def apply(self) -> tuple[list[Node], list[Node]]:
        """Returns the new nodes, and the old ones whose inputs or users have changed."""
        match, root, name = self._match, self._match.root, self._rule.name
        match.context.grow(match.graph, self._growth)
        for constant in self._constants:
            constant.tensor = match.context.spill(constant.tensor)
        hints = {constant: constant.name for constant in self._constants}
        staged = {*self._constants, *(value for node in self._nodes for value in node.outputs)}
        match.commit(list(self._pairs.values()), before=root, hint=root.name or root.output.name)
        for node in self._nodes:
            editing.inherit(node, reversed([*match.nodes, *self._dead]), name)
        users = [user for old in self._pairs for user in old.users]
        for old, new in self._pairs.items():
            if new in staged:
                staged.remove(new)
                _succeed(old, new)
        editing.substitute(list(self._pairs.items()), by=name)
        touched = editing.remove_dead(old.producer for old in self._pairs if old.producer)
        self._reuse_weight_names(hints, touched, staged)
        return self._nodes, users + [value.producer for value in touched if value.producer]

    def _reuse_weight_names(
        self, hints: dict[Const, str], touched: list[Value], unnamed: set[Value]
    ) -> None:
        """A constant that was made `like` a weight that is now gone takes its name."""
        freed = {v.name: v for v in touched if isinstance(v, Const) and not v.is_used}
        for constant, hint in hints.items():
            if constant in unnamed and hint in freed and freed[hint].rank == constant.rank:
                constant.name = freed.pop(hint).name


def _succeed(old: Value, new: Value) -> None:
    """A new value takes over the name of the old one and all that is known of it."""
    if not old.name:
        return
    if not old.is_output:  # An output hands its name over when it leaves the interface.
        new.name, old.name = old.name, new.name
    new.declared, new.marks = old.declared, dict(old.marks)
    node, source = new.producer, old.producer
    if node is None or source is None:
        return
    new.type = _sharper(old.type, new.type)
    if source.name and new is node.output:
        node.name, source.name = source.name, ""
        node.doc, node.metadata = source.doc, dict(source.metadata)


def _sharper(old: Type, new: Type) -> Type:
    shape = old.shape if new.shape is None else new.shape
    if old.shape is not None and new.shape is not None:
        pairs = zip(old.shape, new.shape, strict=True)
        shape = tuple(b if isinstance(b, int) else a for a, b in pairs)
    elements = new.elements if old.elements is None else old.elements
    return replace(new, dtype=new.dtype or old.dtype, shape=shape, elements=elements)


def _broadcasts_too_early(node: Node) -> bool:
    if node.op not in ("Max", "Min", "Sum", "Mean") or node.opset >= 8:
        return False
    return len({value.shape for value in node.operands}) > 1


def _check_type(old: Type, new: Type, proves_shape: bool) -> None:
    if old.dtype and new.dtype and (old.dtype, old.containers) != (new.dtype, new.containers):
        raise Decline("the type would change")
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return
    if len(old.shape) != len(new.shape) or any(
        _differ(a, b, proves_shape) for a, b in zip(old.shape, new.shape, strict=True)
    ):
        raise Decline("the shape would change")


def _differ(old: Dim, new: Dim, proves_shape: bool) -> bool:
    if old == new or (isinstance(old, int) and isinstance(new, int)):
        return old != new
    # Of a size that inference could not follow, only the rule can tell.
    return not (proves_shape or _FRESH_SYMBOL.search(f"{old} {new}"))
