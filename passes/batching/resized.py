"""How a model with other input sizes stands for its source."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from graphmill.ir import DType, Graph, Port
from graphmill.passes.interface.shapes import Size
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.errors import RunError
from graphmill.runtime.interface import Interface
from graphmill.runtime.recording import Run
from graphmill.runtime.relation import Call, Relation


@dataclass
class Resized(Relation):
    """The result is its source at the old shapes, where it still takes them.

    Otherwise a copy of the source, freed and no more, stands between the two. It must equal the
    source at the old shapes, and the result must equal it at the new ones.
    """

    shapes: dict[str, tuple[Size, ...]]
    free: Callable[[Graph], bool]
    source: Graph | None = None
    fault: str | None = None
    """How the freed copy differs from the source."""

    def bind(self, source: Graph) -> Relation:
        return replace(self, source=source)

    def bind_result(self, result: Graph) -> Relation:
        return replace(self)

    def interface(self, before: Interface) -> Interface:
        inputs = (
            replace(s, declared=replace(s.declared, dims=self.shapes.get(s.name, s.declared.dims)))
            for s in before.inputs
        )
        outputs = (
            replace(s, declared=replace(s.declared, dims=(None,) * len(s.declared.dims)))
            if self.shapes and s.declared.dims
            else s
            for s in before.outputs
        )
        return replace(before, inputs=tuple(inputs), outputs=tuple(outputs))

    def record(self, runs: list[Run], source: Call) -> list[Run]:
        from graphmill.runtime.comparison import Tolerance, compare
        from graphmill.runtime.session import open_session

        if any(self._fits(run) for run in runs):
            return runs
        if missing := self.shapes.keys() - runs[0].sample.keys():
            raise RunError(f'its samples have no "{min(missing)}" to resize')
        made, tolerance = [], Tolerance(None, None, None, self._coarsest())
        with tempfile.TemporaryDirectory() as folder:
            freed = open_session(self._write_freed(Path(folder)))
            for run in runs:
                outputs = freed.run(run.sample)
                for name, expected in run.outputs.items():
                    if fault := compare(expected, outputs[name], tolerance).fault:
                        self.fault = f'once freed, "{name}" {fault} at the old shapes'
                sample = self._repeated(run.sample)
                made.append(Run(run.label, sample, freed.run(sample)))
        return made

    def convert(self, runs: list[Run]) -> list[Run]:
        return [run for run in runs if self._fits(run)]

    def drive(self, result: Call) -> Call:
        def call(sample: Sample) -> Outputs:
            if self.fault:
                raise RunError(self.fault)
            return result(sample)

        return call

    def _coarsest(self) -> DType:
        assert self.source is not None
        halves = (DType.BFLOAT16, DType.FLOAT16)
        used = {value.dtype for value in self.source.values()}
        return next((dtype for dtype in halves if dtype in used), DType.FLOAT)

    def _write_freed(self, folder: Path) -> Path:
        from graphmill.formats.onnx import read_model, write_model

        assert self.source is not None
        copy, freed = folder / "copy" / "model.onnx", folder / "model.onnx"
        copy.parent.mkdir()
        write_model(self.source, copy)
        model = read_model(copy)
        self.free(model)
        model.set_inputs([_loose(port) for port in model.input_ports])
        model.set_outputs([_loose(port) for port in model.output_ports])
        for graph in model.graphs():
            for value in graph.values():
                value.declared = None
        write_model(model, freed)
        return freed

    def _repeated(self, sample: Sample) -> Sample:
        """Cut or repeated along each axis, which keeps indices and masks valid."""
        resized = dict(sample)
        for name, sizes in self.shapes.items():
            data = np.asarray(sample[name])
            for axis, size in enumerate(sizes):
                if isinstance(size, int):
                    if size and not data.shape[axis]:
                        raise RunError(f'a sample has an empty "{name}", which cannot be resized')
                    data = data.take(np.arange(size), axis, mode="wrap")
            resized[name] = data
        return resized

    def _fits(self, run: Run) -> bool:
        return all(
            not isinstance(size, int) or size == actual
            for name, sizes in self.shapes.items()
            for size, actual in zip(sizes, np.asarray(run.sample.get(name)).shape, strict=False)
        )


def _loose(port: Port) -> Port:
    if port.declared is None or not port.declared.dims:
        return port
    return replace(port, declared=replace(port.declared, dims=(None,) * len(port.declared.dims)))
