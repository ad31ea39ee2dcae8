"""Motifs: short functions that write a rule's pattern, with drawn parameters, onto a graph.

Each module here holds those of one family of rules, and is found by itself.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.values import Array, Value
from graphmill.passes.opsets.versions import TARGETS

Writer = Callable[[Builder], Value | None]
_motifs: list[Motif] = []


@dataclass(frozen=True)
class Motif:
    name: str
    """Like `cleanup.equal_nodes`."""
    write: Writer
    opsets: range
    enable: Sequence[str]
    weight: int
    converts: bool
    assumes: Callable[[Array], bool] | None

    def __call__(self, g: Builder) -> Value | None:
        if self.enable and not g.chance(0.2):
            g.enabled.append(rule := g.pick(*self.enable))
            if self.assumes:
                g.assumptions[rule] = self.assumes
        if self.converts and not g.chance(0.1):
            g.options["opset"] = g.pick(*TARGETS)
        return self.write(g)


def motif(
    since: int = TARGETS[0],
    until: int = TARGETS[-1],
    enable: Sequence[str] = (),
    weight: int = 1,
    converts: bool = False,
    assumes: Callable[[Array], bool] | None = None,
) -> Callable[[Writer], Writer]:
    """Register a motif for these opsets.

    Most graphs that hold it are optimized with one of `enable`, which are rules or passes that
    are off by default. `weight` makes it more frequent, for a motif with many variants.
    With `converts`, most of them are converted to another opset. `assumes` is what the
    documentation of the rules in `enable` demands of values.
    """

    def register(write: Writer) -> Writer:
        name = f"{write.__module__.rpartition('.')[2]}.{write.__name__}"
        _motifs.append(
            Motif(name, write, range(since, until + 1), enable, weight, converts, assumes)
        )
        return write

    return register


@cache
def motifs(*names: str) -> list[Motif]:
    """All, or those that are named by their family, their function or both."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    chosen = [m for m in _motifs if not names or {m.name, *m.name.split(".")} & set(names)]
    return sorted(chosen, key=lambda motif: motif.name)


def draw_motif(g: Builder, *names: str) -> Motif:
    fitting = [motif for motif in motifs(*names) if g.opset in motif.opsets]
    return g.pick(*(motif for motif in fitting for _ in range(motif.weight)))
