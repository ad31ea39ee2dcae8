"""The streams of calls on which a model is compared with LiteRT."""

from collections.abc import Sequence

import numpy as np

from graphmill.ir import Array
from graphmill.runtime.litert.interpreter import Calls

CALLS = 32
"""The limits come from the distance between LiteRT's kernels, which a few calls understate."""
_FEWEST_CALLS = 4
_MOST_ELEMENTS = 1 << 25
_CHANNELS = 4
"""An axis up to this size is taken for channels, which get no blocks."""


def make_streams(samples: Calls, quantized: Sequence[bool], seed: int) -> list[Calls]:
    """One for each set of shapes among the samples: those samples, and then variations of them."""
    groups: dict[tuple[tuple[int, ...], ...], Calls] = {}
    for sample in samples:
        groups.setdefault(tuple(array.shape for array in sample), []).append(sample)
    rng = np.random.default_rng(seed % (1 << 64))
    streams = []
    for given in groups.values():
        size = max(sum(array.size for array in given[0]), 1)
        length = max(min(CALLS, _MOST_ELEMENTS // size) // len(groups), _FEWEST_CALLS)
        made = [
            [_vary(*pair, rng) for pair in zip(given[n % len(given)], quantized, strict=True)]
            for n in range(len(given), length)
        ]
        streams.append(given + made)
    return streams


def _vary(array: Array, quantized: bool, rng: np.random.Generator) -> Array:
    """Floats stay in their range. Other integers stay, since they may be indices or sizes."""
    if quantized:
        limits = np.iinfo(array.dtype)
        values = limits.min + _pattern(array.shape, rng) * (limits.max - limits.min)
        return np.asarray(np.rint(values), array.dtype)
    if array.dtype.kind != "f" or not array.size or not np.isfinite(array).all():
        return array
    low, high = float(array.min()), float(array.max())
    return np.asarray(low + _pattern(array.shape, rng) * (high - low), array.dtype)


def _pattern(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Blocks and noise between 0 and 1. On noise alone, a classifier always gives one answer."""
    block, noise = int(rng.integers(2, 12)), rng.uniform(0, 0.5)
    cells = [np.arange(size) // (block if size > _CHANNELS else 1) for size in shape]
    coarse = np.asarray(rng.random([int(cell.max(initial=0)) + 1 for cell in cells]))
    return np.asarray((1 - noise) * coarse[np.ix_(*cells)] + noise * rng.random(shape))
