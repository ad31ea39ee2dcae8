"""The search for made-up samples that a model accepts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from graphmill.ir import Declared, DType, Graph, Port, Tensor
from graphmill.runtime.allowance import Allowance
from graphmill.runtime.data import Data, Sample
from graphmill.runtime.errors import Overrun
from graphmill.runtime.samples.roles import Role, find_role
from graphmill.runtime.samples.sizes import Dims, Rung, Shapes, Sizes, Tie, total_stride
from graphmill.runtime.samples.values import Filler, Style

Trial: TypeAlias = Callable[[Sample], float | None]
"""Runs a sample. Gives the share of the outputs that tell something, or None if it is rejected."""

_MAX_ATTEMPTS = 150
_MAX_RUNS = 4
"""Accepted samples cost a whole run each, so the search for a more telling one is short."""
_MAX_VARIED_ELEMENTS = 1 << 16
"""Larger defaults are weights that an exporter listed as inputs; they are left alone."""
_MAX_ITEMS = 4
"""Of a sequence or a map."""
_RANKS = (2, 1, 4, 3, 0)
"""What to try for inputs whose rank is not declared."""


def synthesize(
    model: Graph,
    seed: int = 0,
    trial: Trial | None = None,
    loose: Mapping[str, Dims] | None = None,
    allowance: Allowance | None = None,
) -> list[Sample]:
    """Two samples, of different sizes where the model allows; fewer if `trial` rejects the rest.

    Without a trial they are the likeliest guesses, which follow the dimensions' names.
    `loose` is what the inputs declared before some of their sizes were fixed. Its names tell
    which of the other sizes have to follow those.
    Raises Overrun if no sample keeps to the allowance.
    """
    most = (allowance or Allowance.of(model.header.source_bytes)).input_elements
    search = _Search(model, seed, trial or (lambda sample: 1), loose or {}, most)
    first = search.best(search.guesses(), variant=0)
    if first is None:
        if search.overrun:
            raise search.overrun
        return []
    if not model.input_ports:
        return [first.sample]
    # Equal names do not prove equal sizes, so the second sample first tries to do without them.
    untied = replace(first.guess, tie=search.sizes[first.guess.rank].untied)
    nearby = ([untied] if trial else []) + _in_all_styles(first.guess)
    same_tie = (guess for guess in search.guesses() if guess.tie == first.guess.tie)
    second = search.best(
        itertools.chain(nearby, same_tie), variant=1, avoid=first.shapes
    ) or search.best(_in_all_styles(first.guess), variant=1, shapes=first.shapes)
    return [first.sample, second.sample] if second else [first.sample]


@dataclass(frozen=True)
class _Guess:
    rank: int
    tie: Tie
    rung: Rung
    style: Style


@dataclass(frozen=True)
class _Found:
    guess: _Guess
    shapes: Shapes
    sample: Sample
    score: float


def _in_all_styles(guess: _Guess) -> list[_Guess]:
    return [replace(guess, style=style) for style in Style]


class _Search:
    def __init__(
        self, model: Graph, seed: int, trial: Trial, loose: Mapping[str, Dims], most_elements: int
    ) -> None:
        self.overrun: Overrun | None = None
        """The first one ends the search, since each costs the whole allowance."""
        self._most_elements = most_elements
        self._seed = seed
        self._trial = trial
        self._roles = {port: find_role(port.value) for port in model.input_ports}
        fed = [port for port in model.input_ports if port.value.default is None]
        hints = [size for port in fed for size in self._roles[port].partner_sizes]
        stride = total_stride(model)
        ranks = _RANKS if any(_declared(port).dims is None for port in fed) else _RANKS[:1]
        self.sizes = {
            rank: Sizes({port.value.name: _dims(port, rank) for port in fed}, hints, stride, loose)
            for rank in ranks
        }

    def guesses(self) -> Iterator[_Guess]:
        """Every combination, ordered by how far its parts are from the likeliest."""
        weighed = [
            (3 * r + t + 2 * s + 4 * v, _Guess(rank, tie, rung, style))
            for r, (rank, sizes) in enumerate(self.sizes.items())
            for t, tie in enumerate(sizes.ties)
            for s, rung in enumerate(sizes.rungs)
            for v, style in enumerate(Style)
        ]
        return (guess for _, guess in sorted(weighed, key=lambda pair: pair[0]))

    def best(
        self,
        guesses: Iterable[_Guess],
        variant: int,
        *,
        avoid: Shapes | None = None,
        shapes: Shapes | None = None,
    ) -> _Found | None:
        """The most telling of the first few samples that run. `shapes` overrides the guesses'."""
        tried: list[tuple[Shapes, Style]] = []
        found: list[_Found] = []
        for outer in guesses:
            if self.overrun:
                break
            sized = shapes or self.sizes[outer.rank].shapes(outer.tie, outer.rung, variant)
            if sized is None or sized == avoid:
                continue
            if self._elements(sized) > self._most_elements:
                if not tried and not variant:  # The likeliest guess has about the least sizes.
                    most = self._most_elements
                    raise Overrun(
                        f"a sample would have over {most:,} elements; put real ones in NAME.inputs/"
                    )
                continue
            # Sizes that run but give only NaN most likely need other values.
            for guess in [outer, *_in_all_styles(outer)]:
                if (sized, guess.style) in tried:
                    continue
                tried.append((sized, guess.style))
                sample = self._sample(sized, guess.style, variant)
                try:
                    score = self._trial(sample)
                except Overrun as error:
                    self.overrun, score = error, None
                if score is None:
                    break
                found.append(_Found(guess, sized, sample, score))
                if score == 1 or len(found) == _MAX_RUNS:
                    return max(found, key=lambda each: each.score)
            if len(tried) >= _MAX_ATTEMPTS:
                break
        return max(found, key=lambda each: each.score, default=None)

    def _elements(self, shapes: Shapes) -> int:
        """An empty tensor counts too, since NumPy refuses one with huge sizes beside its 0."""
        return sum(
            math.prod(filter(None, shapes[port.value.name]))
            * _MAX_ITEMS ** len(_declared(port).containers)
            for port in self._roles
            if port.value.default is None
        )

    def _sample(self, shapes: Shapes, style: Style, variant: int) -> Sample:
        sizes = [size for shape in shapes.values() for size in shape if size > 1]
        lengths = [size for shape in shapes.values() for size in shape[1:2] if size > 1]
        rng = np.random.default_rng([self._seed % (1 << 64), variant])
        filler = Filler(rng, style, variant, min(lengths, default=2), min(sizes, default=1))
        sample: dict[str, Data] = {}
        for port, role in self._roles.items():
            name, default = port.value.name, port.value.default
            if default is None:
                declared = _declared(port)
                sample[name] = _make(
                    filler, declared.containers, declared.dtype, shapes[name], role
                )
            elif variant and isinstance(default, Tensor) and default.size <= _MAX_VARIED_ELEMENTS:
                varied = filler.vary(default.array(), role)
                sample |= {} if varied is None else {name: varied}
        return sample


def _make(
    filler: Filler, containers: tuple[str, ...], dtype: DType, shape: tuple[int, ...], role: Role
) -> Data:
    kind, inner = containers[0] if containers else "", containers[1:]
    if kind == "optional":
        absent = filler.variant == 1 and filler.style is Style.VARIED
        return None if absent else _make(filler, inner, dtype, shape, role)
    if kind == "sequence":
        return [
            _make(filler, inner, dtype, shape, role) for _ in range(_MAX_ITEMS - 1 + filler.variant)
        ]
    if kind.startswith("map"):
        has_text_keys = kind == "map:string"
        keys: list[int | str] = [str(key) if has_text_keys else key for key in range(3)]
        return {key: _make(filler, inner, dtype, (), role) for key in keys}
    return filler.fill(dtype or DType.FLOAT, shape, role)


def _declared(port: Port) -> Declared:
    return port.declared or Declared()


def _dims(port: Port, rank: int) -> Dims:
    dims = _declared(port).dims
    return (None,) * rank if dims is None else dims
