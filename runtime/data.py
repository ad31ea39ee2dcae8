"""What goes into a model and comes out of it."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from graphmill.ir import Array

Data: TypeAlias = "Array | list[Data] | dict[int | str, Data] | None"
"""A tensor, a sequence, a map, or an optional that holds nothing."""

Sample: TypeAlias = Mapping[str, Data]
"""The inputs of one run, by name."""

Outputs: TypeAlias = Mapping[str, Data]


def arrays_in(data: Data) -> Iterator[Array]:
    if isinstance(data, np.ndarray):
        yield data
    elif data is not None:
        for item in data.values() if isinstance(data, dict) else data:
            yield from arrays_in(item)
