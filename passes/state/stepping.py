"""How a streaming model stands for its source: calls on the pieces equal one on the whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from graphmill.ir import Declared, Graph, Port
from graphmill.ir.builder import Builder
from graphmill.ir.inference import infer_shapes
from graphmill.ir.state import Size, TimeAxes, is_fixed, read_pairs, read_time
from graphmill.passes.state.feedback import states_of
from graphmill.passes.state.layers import carried, is_layer, scan_loops
from graphmill.passes.state.starts import origins
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.errors import RunError
from graphmill.runtime.interface import Interface, Slot
from graphmill.runtime.recording import Run
from graphmill.runtime.relation import Call, Relation
from graphmill.runtime.stateful import States, Stream

_DYNAMIC_PIECES = (1, 3, 2)


@dataclass(frozen=True)
class Stepping(Relation):
    is_dynamic: bool
    starts_from_zeros: bool
    taps: tuple[str, ...] = ()
    name: str = "low-latency2"

    def bind(self, source: Graph) -> Relation:
        """If the result starts from zeros in the place of data, so does the source."""
        if not self.starts_from_zeros:
            return self
        infer_shapes(source)
        scan_loops(source, self)
        held, taps = {pair.input for pair in read_pairs(source)}, []
        for layer in filter(is_layer, source.nodes()):
            for state in carried(layer):
                if (old := layer.input(state.first)) and origins(old) - held:
                    build = Builder(source)
                    zeros = build.op.Expand(build.const(0, like=old.dtype), build.op.Shape(old))
                    build.commit([zeros], before=layer, hint="zeros")
                    layer.set_input(state.first, zeros)
                    taps.append(Port(zeros, Declared(old.dtype)))
        # Verification runs its own copy of the source only if that has gained outputs.
        source.set_outputs([*source.output_ports, *taps])
        return replace(self, taps=tuple(port.value.name for port in taps))

    def bind_result(self, result: Graph) -> Relation:
        states, time = states_of(result), read_time(result)
        if not states.pairs or not time.inputs:
            raise RunError("the result lists no states or no time axis")
        return _Pieces(self, states, time, Interface.of(result))


@dataclass(frozen=True)
class _Pieces(Relation):
    asked: Stepping
    states: States
    time: TimeAxes
    ports: Interface

    def interface(self, before: Interface) -> Interface:
        found = {slot.name: slot.declared.dims or () for slot in self.ports.inputs}
        inputs = []
        for slot in before.inputs:
            if (axis := self.time.inputs.get(slot.name)) is not None:
                size = found[slot.name][axis] if self.asked.is_dynamic else 1
                slot = _sized(
                    slot, axis, None if self.asked.is_dynamic and is_fixed(size) else size
                )
            inputs.append(slot)
        outputs = [
            _sized(slot, self.time.outputs[slot.name], None)
            if slot.name in self.time.outputs
            else slot
            for slot in before.outputs
            if slot.name not in self.asked.taps
        ]
        had = {slot.name for slot in before.inputs}
        new = {end for p in self.states.pairs if p.input not in had for end in (p.input, p.output)}
        return Interface(
            (*inputs, *(slot for slot in self.ports.inputs if slot.name in new)),
            (*outputs, *(slot for slot in self.ports.outputs if slot.name in new)),
        )

    def convert(self, runs: list[Run]) -> list[Run]:
        """Only a sample whose sequences have one length, and not 0, can be streamed."""
        runs = [run for run in runs if len(n := self._lengths(run.sample)) == 1 and 0 not in n]
        return super().convert(runs)

    def expected(self, outputs: Outputs) -> Outputs:
        return {name: data for name, data in outputs.items() if name not in self.asked.taps}

    def drive(self, result: Call) -> Call:
        def call(sample: Sample) -> Outputs:
            stream, feeds = Stream(self.states, result), dict(sample)
            stream.set_state(
                {n: np.asarray(feeds.pop(n)) for n in sample if n in self.states.declared}
            )
            calls = [stream.run(piece) for piece in self._pieces(feeds)]
            state = stream.get_state()
            outputs = calls[-1] | {pair.output: state[pair.input] for pair in self.states.pairs}
            for name, axis in self.time.outputs.items():
                try:
                    outputs[name] = np.concatenate([np.asarray(c[name]) for c in calls], axis)
                except (KeyError, ValueError):
                    raise RunError(f'the steps of "{name}" do not join on axis {axis}') from None
            return outputs

        return call

    def _lengths(self, sample: Sample) -> set[int]:
        axes = self.time.inputs.items()
        return {np.asarray(sample[name]).shape[axis] for name, axis in axes if name in sample}

    def _pieces(self, feeds: Sample) -> Iterator[Sample]:
        start, length = 0, max(self._lengths(feeds))
        sizes = cycle(_DYNAMIC_PIECES if self.asked.is_dynamic else (1,))
        while start < length:
            steps = range(start, start := min(start + next(sizes), length))
            axes = {name: axis for name, axis in self.time.inputs.items() if name in feeds}
            yield {**feeds, **{n: np.asarray(feeds[n]).take(steps, a) for n, a in axes.items()}}


def _sized(slot: Slot, axis: int, size: Size) -> Slot:
    if (dims := slot.declared.dims) is None:
        return slot
    return replace(
        slot, declared=replace(slot.declared, dims=(*dims[:axis], size, *dims[axis + 1 :]))
    )
