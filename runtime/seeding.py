"""Giving the random operators of a source and its result the same seeds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from graphmill.ir import Function, Graph, Node
from graphmill.ir.attributes import Attr, AttrKind

_SEEDS = 1 << 24
"""Seeds are float32 attributes, which hold integers up to this."""


@dataclass(frozen=True)
class Draw:
    """A random operator without a seed, or a call of a local function that reaches one."""

    node: Node
    attribute: str
    kind: AttrKind

    @property
    def names(self) -> list[str]:
        """What may identify this draw in another version of the model."""
        if self.attribute != "seed":
            return []
        names = [f"output {self.node.output.name}"]
        return [*names, f"node {self.node.name}"] if self.node.name else names


def find_draws(model: Graph) -> list[Draw]:
    """In the order of the nodes, a call counting as its body.

    A function's draws become attributes of it, so that each call can have seeds of its own.
    """
    known: dict[Function, list[Draw]] = {}

    def draws_in(graph: Graph) -> list[Draw]:
        draws = []
        for node in graph.walk():
            if function := model.header.functions.get((node.domain, node.op_type, node.overload)):
                draws += [Draw(node, name, kind) for name, kind in parameters(function)]
            elif node.is_random and "seed" not in node.attrs:
                kind = AttrKind.INT if node.op == "Dropout" else AttrKind.FLOAT
                draws.append(Draw(node, "seed", kind))
        return draws

    def parameters(function: Function) -> list[tuple[str, AttrKind]]:
        if function not in known:
            known[function] = []  # Ends a recursion, which is invalid anyway.
            known[function] = draws_in(function.body)
            for index, draw in enumerate(known[function]):
                function.attributes[_parameter(index)] = None
                _set(draw, Attr(draw.kind, None, ref=_parameter(index)))
        return [(_parameter(index), draw.kind) for index, draw in enumerate(known[function])]

    return [draw for draw in draws_in(model) if _may_matter(draw.node)]


def seed_draws(draws: Sequence[Draw], source: Sequence[Draw], seed: int) -> None:
    """Seed each draw by its place among the source's: all differ, so a wrong merge shows."""
    for draw, place in zip(draws, _places(draws, source), strict=True):
        # The generator is linear, so seeds that lie close would begin with nearly equal numbers.
        _set(draw, Attr.of((seed * 7919 + (place + 1) * 10_368_889) % _SEEDS, draw.kind))


def _places(draws: Sequence[Draw], source: Sequence[Draw]) -> list[int]:
    """Passes move and remove nodes, so names count first. The rest are matched by order."""
    counts = Counter(name for draw in source for name in draw.names)
    by_name = {n: i for i, draw in enumerate(source) for n in draw.names if counts[n] == 1}
    free = dict.fromkeys(range(len(source) + len(draws)))
    named: dict[int, int] = {}
    for index, draw in enumerate(draws):
        for name in draw.names:
            if index not in named and by_name.get(name) in free:
                named[index] = by_name[name]
                del free[by_name[name]]
    rest = iter(free)
    return [named[index] if index in named else next(rest) for index in range(len(draws))]


def _may_matter(node: Node) -> bool:
    return any(value.is_used for value in node.outputs)


def _parameter(index: int) -> str:
    return f"graphmill_seed_{index}"


def _set(draw: Draw, attr: Attr) -> None:
    draw.node.set_attrs({**draw.node.attrs.entries, draw.attribute: attr})
