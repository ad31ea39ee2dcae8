"""Choices, which hypothesis makes and shrinks, and tensor data, which comes from one seed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from hypothesis import strategies as st

from fuzzing.graphs.values import Array, Misfit

T = TypeVar("T")
_integers = cache(st.integers)


class Draws:
    """Every choice shrinks toward the first option, the lowest number, or False."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw
        self.rng = np.random.default_rng(self.integer(0, 255))
        self._is_dyadic = not self.chance(0.4)

    def integer(self, low: int, high: int) -> int:
        """Both bounds are included."""
        if high < low:
            raise Misfit("nothing to choose from")
        return low + self._draw(_integers(0, high - low)) if high > low else low

    def chance(self, probability: float = 0.5) -> bool:
        return self.integer(0, 99) >= 100 * (1 - probability)

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(len(left))]

    def some(self, items: Iterable[T], least: int = 1) -> list[T]:
        """A subset, in any order."""
        order = self.shuffled(items)
        return order[: self.integer(least, len(order))]

    def array(
        self, shape: Sequence[int], dtype: Any = "float32", low: float = -3, high: float = 3
    ) -> Array:
        """Random elements from `low` to `high`.

        In most graphs floats are multiples of 1/4. Those hit ties and bounds, and add up exactly.
        """
        dtype = np.dtype(dtype)
        if dtype.kind in "bO":
            choices = [False, True] if dtype.kind == "b" else ["", "a", "b", "1", "2.5"]
            return np.array(self.rng.choice(choices, shape).tolist(), dtype).reshape(shape)
        if "int" in dtype.name:
            low = max(low, 0) if dtype.name.startswith("u") else low
            if high < low:
                raise Misfit("nothing to choose from")
            whole = self.rng.integers(int(np.ceil(low)), int(high), shape, endpoint=True)
            return np.asarray(whole).astype(dtype)
        numbers = self.rng.uniform(low, high, shape)
        if self._is_dyadic and high - low >= 1:
            numbers = np.clip(np.round(numbers * 4) / 4, low, high)
        return np.asarray(numbers).astype(dtype)

    def with_extremes(self, array: Array) -> Array:
        """A few elements become NaN or infinite, or the bounds of their integer type."""
        if array.dtype.kind not in "fiu":
            return array
        if array.dtype.kind == "f":
            extremes = [np.nan, np.inf, -np.inf]
        else:
            extremes = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
        others = self.rng.choice(np.array(extremes, array.dtype), array.shape)
        return np.where(self.rng.random(array.shape) < 0.15, others, array)
