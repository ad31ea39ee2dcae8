"""How a stateful model stands for its source: the runner equals the source, fed back by hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphmill.ir import Array, Graph, ModelError
from graphmill.ir.state import StatePair, read_pairs, write_pairs
from graphmill.runtime.data import Data, Outputs, Sample
from graphmill.runtime.errors import RunError
from graphmill.runtime.interface import Interface
from graphmill.runtime.recording import Run
from graphmill.runtime.relation import Call, Relation
from graphmill.runtime.stateful import States, Stream

_CALLS = 3


def states_of(result: Graph) -> States:
    try:
        return States(result)
    except ModelError as error:
        raise RunError(str(error)) from None


@dataclass(frozen=True)
class Feedback(Relation):
    names: Callable[[Sequence[str], Sequence[str]], Mapping[str, str]]
    """Finds the pairs among the names of inputs and outputs."""

    def bind(self, source: Graph) -> Relation:
        """The source lists the pairs too, since a cut that follows keeps their outputs."""
        pairs = {pair.input: pair for pair in read_pairs(source)}
        ends = ([value.name for value in side] for side in (source.inputs, source.outputs))
        for start, end in self.names(*ends).items():
            pairs.setdefault(start, StatePair(start, end, "zeros", ()))
        write_pairs(source, list(pairs.values()))
        return _Asked({pair.input: pair.output for pair in pairs.values()})


@dataclass(frozen=True)
class _Asked(Relation):
    pairs: Mapping[str, str]

    def bind_result(self, result: Graph) -> Relation:
        states = states_of(result)
        listed = {pair.input: pair.output for pair in states.pairs}
        for name in (value.name for value in result.inputs):
            if name in self.pairs and listed.get(name) != self.pairs[name]:
                raise RunError(f'the result does not feed "{self.pairs[name]}" back to "{name}"')
        return _Streams(states, Interface.of(result))


@dataclass(frozen=True)
class _Streams(Relation):
    states: States
    ports: Interface

    def record(self, runs: list[Run], source: Call) -> list[Run]:
        """Each sample as it is, then one stream from the initial state."""
        streams = (list(self._stream(run, source)) for run in runs)
        return [*runs, *next(filter(None, streams), [])]

    def drive(self, result: Call) -> Call:
        stream = Stream(self.states, result)

        def call(sample: Sample) -> Outputs:
            feeds = dict(sample)
            given = {
                name: np.asarray(feeds.pop(name)) for name in self.states.declared if name in feeds
            }
            # Within a stream the runner goes on from its own state, so that errors can add up.
            if not _is_near(given, stream.get_state()):
                stream.set_state(given)
            outputs, state = stream.run(feeds), stream.get_state()
            return outputs | {pair.output: state[pair.input] for pair in self.states.pairs}

        return call

    def _stream(self, run: Run, source: Call) -> Iterator[Run]:
        """The sample again and again, for as long as the source takes it."""
        states = self.states
        if not all(p.output in run.outputs and p.input in run.sample for p in states.pairs):
            return  # An earlier pass made these ports, or the sample leaves one to its default.
        feeds = {name: data for name, data in run.sample.items() if name not in states.declared}
        try:
            first = states.initial(feeds, {})
            state = {n: zeros.astype(np.asarray(run.sample[n]).dtype) for n, zeros in first.items()}
            for number in range(_CALLS):
                sample = {**self._lengthened(feeds, run, number), **state}
                outputs = source(sample)
                yield Run(f"call {number + 1} of a stream of {run.label}", sample, outputs)
                state = states.following(outputs)
        except RunError:
            return

    def _lengthened(self, feeds: dict[str, Data], run: Run, number: int) -> dict[str, Data]:
        """An input as long as a cache after the call, such as an attention mask, grows with it."""
        lengths = {}
        for pair in self.states.pairs:
            before = np.asarray(run.sample[pair.input]).shape
            after = np.asarray(run.outputs[pair.output]).shape
            for start, old, new in zip(pair.shape, before, after, strict=False):
                if start == 0 and 0 < old < new:
                    lengths[new] = (new - old) * (number + 1)
        feeds = dict(feeds)
        for slot in self.ports.inputs:
            if isinstance(data := feeds.get(slot.name), np.ndarray):
                for axis, size in enumerate((slot.declared.dims or ())[: data.ndim]):
                    if not isinstance(size, int) and (length := lengths.get(data.shape[axis])):
                        feeds[slot.name] = data = data.take(range(length), axis, mode="clip")
        return feeds


def _is_near(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return first.keys() == second.keys() and all(
        array.shape == second[name].shape
        and array.dtype.kind == "f"
        and np.allclose(array, second[name], rtol=1e-5, atol=1e-6)
        for name, array in first.items()
    )
