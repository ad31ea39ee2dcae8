"""Calibration samples: checked once, and then read from their files on each use."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from graphmill.ir import Graph
from graphmill.runtime.data import Sample, arrays_in
from graphmill.runtime.errors import SampleError
from graphmill.runtime.samples.loading import fit_sample, label_of, read_sample, require_mapping
from graphmill.runtime.samples.series import Series, sample_digest

Stored: TypeAlias = tuple[str, Callable[[], Sample]]
"""What messages call a sample, and how to read it."""

MIN_FOR_HOLDING_OUT = 8
_MOST_HELD_OUT = 32


def stored_in(paths: Iterable[Path]) -> list[Stored]:
    return [(label_of(path), partial(read_sample, path)) for path in paths]


def spool(samples: Iterable[Sample], folder: Path) -> Iterator[Stored]:
    """An iterable may be good for one round only, and too large for memory.

    Only this process reads the pickles, so the folder has to be a private one.
    """
    for number, sample in enumerate(samples, 1):
        path, label = folder / f"sample-{number}", f"calibration sample {number}"
        require_mapping(sample, label)
        path.write_bytes(pickle.dumps(dict(sample)))
        yield label, partial(_unspool, path)


def _unspool(path: Path) -> Sample:
    sample: Sample = pickle.loads(path.read_bytes())
    return sample


def calibration_series(stored: Iterable[Stored], model: Graph) -> Series:
    """Raises SampleError for the first sample that does not fit the model."""
    stored = list(stored)
    readers = [partial(_fitted, label, read, model) for label, read in stored]
    digests = [sample_digest(read()) for read in readers]
    return Series(readers, digests, [label for label, _ in stored])


def _fitted(label: str, read: Callable[[], Sample], model: Graph) -> Sample:
    sample = fit_sample(read(), model, label)
    for name, data in sample.items():
        if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays_in(data)):
            raise SampleError(f'{label}: "{name}" holds NaN, but calibration needs numbers')
    return sample


def hold_out(samples: Series) -> tuple[Series, Series]:
    """Samples to calibrate on, and others to measure on; or the same twice if they are too few."""
    count = len(samples)
    if count < MIN_FOR_HOLDING_OUT:
        return samples, samples
    # Spread evenly, since files are often sorted by class or by length.
    wanted = min(count // 4, _MOST_HELD_OUT)
    held = [(place + 1) * count // wanted - 1 for place in range(wanted)]
    return samples.select(sorted(set(range(count)) - set(held))), samples.select(held)
