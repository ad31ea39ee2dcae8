"""How far rounding alone can move a model's outputs, measured on the source.

A fixed tolerance is too wide for most elements, and too narrow behind a cancellation or a Floor.
So the source runs many times, with the last bit of each operand and result of its arithmetic
shaken. An element may differ by a few times as much as it moves then, and otherwise not at all.
Whatever only moves, compares or selects elements is not shaken, and has to stay exact.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from fuzzing.graphs.cases import Case
from fuzzing.graphs.shaking import shaken
from fuzzing.graphs.values import Array
from fuzzing.judge import difference, layout_difference, run, session

RUNS = 64
MARGIN = 4
"""Runs find typical errors, not the worst."""


class Leeway:
    """Compares results with those of a source. It shakes that only if they are not identical."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._runs: dict[int, list[dict[str, Any]]] = {}
        self._session: Any = None

    def difference(self, sample: int, name: str, want: Any, got: Any) -> str | None:
        if difference(want, got, rtol=0, exact=True) is None:
            return None
        return _beyond(want, got, [outputs[name] for outputs in self._shaken(sample)])

    def _shaken(self, sample: int) -> list[dict[str, Any]]:
        moves_levels = "low-precision" in self._case.options.get("passes", "")
        self._session = self._session or session(shaken(self._case.model, moves_levels))
        if sample not in self._runs:
            self._runs[sample] = []
            for _ in range(RUNS):
                with suppress(Exception):  # A shaken size or index need not be valid.
                    self._runs[sample].append(run(self._session, self._case.samples[sample]))
        return self._runs[sample]


def _beyond(want: Any, got: Any, others: list[Any]) -> str | None:
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        others = [other for other in others if len(other) == len(want)]
        found = (_beyond(w, got[i], [o[i] for o in others]) for i, w in enumerate(want))
        return next(filter(None, found), None)
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        return difference(want, got, rtol=0)
    if found := layout_difference(want, got):
        is_unsteady = want.dtype == got.dtype and any(o.shape != want.shape for o in others)
        return None if is_unsteady else found
    runs = np.stack([want, *(other for other in others if other.shape == want.shape)])
    with np.errstate(all="ignore"):
        same = _equal(want, got)
        moves = ~_equal(runs, want)
        if want.dtype.kind in "fiu":
            spread = np.where(moves, _distance(runs, want), 0).max(axis=0)
            same |= moves.any(axis=0) & (_distance(got, want) <= MARGIN * spread)
        else:
            same |= moves.any(axis=0)
    if same.all():
        return None
    first = int(np.argmin(same))
    return f"has {got.flat[first]!s} at element {first}, not {want.flat[first]!s}"


def _equal(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _distance(a: Array, b: Array) -> Array:
    return np.nan_to_num(abs(a.astype(float) - b.astype(float)), nan=np.inf, posinf=np.inf)
