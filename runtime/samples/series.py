"""Many samples, of which only the one in use is in memory."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import overload

from blake3 import blake3

from graphmill.ir import Tensor
from graphmill.runtime.data import Outputs, Sample, arrays_in
from graphmill.runtime.errors import RunError, SampleError


class Series(Sequence[Sample]):
    def __init__(
        self, readers: Sequence[Callable[[], Sample]], digests: Sequence[str], labels: Sequence[str]
    ) -> None:
        self._readers = readers
        self.digests = digests
        """Of each sample's content."""
        self.labels = labels
        """What messages call each sample."""

    def __len__(self) -> int:
        return len(self._readers)

    def __iter__(self) -> Iterator[Sample]:
        return (read() for read in self._readers)

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> Series: ...

    def __getitem__(self, index: int | slice) -> Sample | Series:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        return self._readers[index]()

    def select(self, indices: Sequence[int]) -> Series:
        return Series(
            [self._readers[i] for i in indices],
            [self.digests[i] for i in indices],
            [self.labels[i] for i in indices],
        )


def run_each(run: Callable[[Sample], Outputs], samples: Sequence[Sample]) -> Iterator[Outputs]:
    """Raises SampleError for a sample of a Series that the model rejects."""
    for place, sample in enumerate(samples):
        try:
            yield run(sample)
        except RunError as error:
            if not isinstance(samples, Series):
                raise
            label = samples.labels[place]
            raise SampleError(f"{label}: the model does not run on it: {error}") from error


def sample_digest(sample: Sample) -> str:
    keys = {
        name: [Tensor.of(array).key() for array in arrays_in(data)] for name, data in sample.items()
    }
    return blake3(json.dumps(keys, sort_keys=True).encode()).hexdigest()


def digest_of(samples: Sequence[Sample]) -> str:
    digests = samples.digests if isinstance(samples, Series) else map(sample_digest, samples)
    return blake3(" ".join(digests).encode()).hexdigest()
