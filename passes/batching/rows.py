"""How a batched model stands for its source: N rows equal N runs."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace

import numpy as np

from graphmill.ir import Array, Graph
from graphmill.runtime.errors import RunError
from graphmill.runtime.interface import Interface, Slot
from graphmill.runtime.recording import Run
from graphmill.runtime.relation import Call, Relation

KEY = "graphmill.batch"
_DYNAMIC_ROWS = 3


@dataclass(frozen=True)
class Rows(Relation):
    size: int | str
    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    shared: frozenset[str] = frozenset()

    @property
    def _count(self) -> int:
        return self.size if isinstance(self.size, int) else _DYNAMIC_ROWS

    def bind_result(self, result: Graph) -> Relation:
        if KEY not in result.header.metadata:
            raise RunError("the result does not say which axes are its batch")
        found = json.loads(result.header.metadata[KEY])
        shared = frozenset(value.name for value in result.inputs).difference(found["inputs"])
        size = self.size if isinstance(self.size, int) else found["size"]
        return Rows(size, found["inputs"], found["outputs"], shared)

    def interface(self, before: Interface) -> Interface:
        def resized(slot: Slot, axes: dict[str, int], size: int | str | None) -> Slot:
            if slot.name not in axes or slot.declared.dims is None:
                return slot
            dims = (size if n == axes[slot.name] else d for n, d in enumerate(slot.declared.dims))
            return replace(slot, declared=replace(slot.declared, dims=tuple(dims)))

        return Interface(
            tuple(resized(slot, self.inputs, self.size) for slot in before.inputs),
            tuple(resized(slot, self.outputs, None) for slot in before.outputs),
        )

    def record(self, runs: list[Run], source: Call) -> list[Run]:
        made = []
        for run in runs:
            made.append(run)
            for row in range(1, self._count):
                sample = {
                    name: _varied(data, row)
                    if isinstance(data, np.ndarray) and name not in self.shared
                    else data
                    for name, data in run.sample.items()
                }
                made.append(Run(run.label, sample, source(sample)))
        return made

    def convert(self, runs: list[Run]) -> list[Run]:
        groups = (runs[n : n + self._count] for n in range(0, len(runs), self._count))
        return [run for group in groups if (run := self._stacked(group))]

    def _stacked(self, runs: list[Run]) -> Run | None:
        name, axis = next(iter(self.inputs.items()))
        rows = np.asarray(runs[0].sample[name]).shape[axis]
        if not rows:
            return None
        sample, outputs = dict(runs[0].sample), dict(runs[0].outputs)
        for joined, axes, parts in (
            (sample, self.inputs, [run.sample for run in runs]),
            (outputs, self.outputs, [run.outputs for run in runs]),
        ):
            for name in axes.keys() & joined.keys():
                firsts = [np.split(np.asarray(part[name]), rows, axes[name])[0] for part in parts]
                joined[name] = np.concatenate(firsts, axes[name])
        return Run(runs[0].label, sample, outputs)


def _varied(data: Array, row: int) -> Array:
    """The same numbers in other places, which keeps indices valid. A mask gets more padding."""
    if data.ndim > 1 and data.size and data.dtype.kind in "biu" and np.isin(data, (0, 1)).all():
        padded = data.copy()
        padded[..., max(1, data.shape[-1] * 2 // (row + 2)) :] = 0
        return padded
    return np.random.default_rng(row).permutation(data.ravel()).reshape(data.shape)
