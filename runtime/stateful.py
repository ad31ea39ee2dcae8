"""Running a model whose states carry over from call to call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
from onnx import ModelProto

from graphmill.formats.onnx import from_proto, read_model
from graphmill.ir import Array, Graph, ModelError
from graphmill.ir.state import StatePair, agree, declaration, fed_sizes, pair_faults, read_pairs
from graphmill.runtime.data import Data, Outputs, Sample
from graphmill.runtime.errors import RunError
from graphmill.runtime.libraries import using_libraries
from graphmill.runtime.session import CPU, open_session


class States:
    """A model's pairs, and what their inputs take."""

    def __init__(self, model: Graph) -> None:
        """Raises ModelError if the metadata is damaged or does not fit the model."""
        self.pairs = read_pairs(model)
        for fault in pair_faults(model, self.pairs):
            raise ModelError(f"{fault}; make the model stateful again")
        declared = {port.value.name: declaration(port) for port in model.input_ports}
        self.declared = {pair.input: declared[pair.input] for pair in self.pairs}
        self._sizes = fed_sizes(model, self.pairs)

    def initial(self, feeds: Sample, held: Sample) -> dict[str, Array]:
        """The zeros for the states that are not held. The runtime supplies defaults itself."""
        return {
            pair.input: self._zeros(pair, feeds)
            for pair in self.pairs
            if pair.init == "zeros" and pair.input not in held
        }

    def following(self, outputs: Outputs) -> dict[str, Array]:
        """The states of the call after the one that gave these outputs."""
        return {pair.input: np.asarray(outputs[pair.output]) for pair in self.pairs}

    def _zeros(self, pair: StatePair, feeds: Sample) -> Array:
        shape = [self._size(s, pair, feeds) if isinstance(s, str) else s for s in pair.shape]
        dtype = self.declared[pair.input].dtype.numpy
        try:
            return np.full(shape, "", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)
        except (MemoryError, ValueError):
            raise RunError(f'state "{pair.input}" of the shape {shape} is too large') from None

    def _size(self, name: str, pair: StatePair, feeds: Sample) -> int:
        for source, axis in self._sizes[name]:
            if isinstance(data := feeds.get(source), np.ndarray) and axis < data.ndim:
                return int(data.shape[axis])
        source, axis = self._sizes[name][0]
        raise RunError(
            f'state "{pair.input}" takes its size "{name}" from axis {axis} of "{source}"; '
            "feed that as an array"
        )


class Stream:
    """Calls of a model, each of which gets the states that the one before gave."""

    def __init__(self, states: States, call: Callable[[Sample], Outputs]) -> None:
        self._states = states
        self._call = call
        self._held: dict[str, Array] = {}

    def run(self, feeds: Sample) -> dict[str, Data]:
        """Feed the states too, keep the new ones and return the other outputs, by name.

        A call that fails raises ModelError and changes nothing.
        """
        states = self._states
        if fed := [name for name in feeds if name in states.declared]:
            raise RunError(f'"{fed[0]}" is a state, which the runner feeds; use set_state')
        outputs = self._call({**feeds, **self._held, **states.initial(feeds, self._held)})
        self._held = states.following(outputs)
        kept = {pair.output for pair in states.pairs}
        return {name: data for name, data in outputs.items() if name not in kept}

    def reset(self) -> None:
        """Start a new stream."""
        self._held = {}

    def get_state(self) -> dict[str, Array]:
        """Copies of the states, by their inputs' names. It is empty at the start of a stream."""
        return {name: array.copy() for name, array in self._held.items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        """Go on from copies of these states. Those that are left out start afresh."""
        arrays = {name: np.array(array) for name, array in state.items()}
        for name, array in arrays.items():
            if (declared := self._states.declared.get(name)) is None:
                known = ", ".join(f'"{other}"' for other in list(self._states.declared)[:6])
                raise RunError(f'the model has no state "{name}"; its states include {known}')
            if array.dtype != declared.dtype.numpy or not agree(declared.dims, array.shape):
                shape = ",".join(map(str, array.shape))
                raise RunError(f'state "{name}" is {declared}, not {array.dtype}[{shape}]')
        self._held = arrays


class StatefulRunner(Stream):
    """Runs a model in onnxruntime, and carries its states from each call to the next.

    One runner serves one stream at a time. Raises ModelError if the model lists no states.
    """

    def __init__(
        self,
        model: str | PathLike[str] | ModelProto,
        *,
        provider: str = CPU,
        threads: int = 0,
        custom_ops_library: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    ) -> None:
        """With 0 `threads`, onnxruntime chooses their number."""
        source: Path | bytes
        if isinstance(model, ModelProto):
            graph, source = from_proto(model, infer=False), model.SerializeToString()
        else:
            graph, source = read_model(model, infer=False), Path(model)
        if not (states := States(graph)).pairs:
            raise ModelError(
                "the model lists no states; optimize it with the pass make-stateful or low-latency2"
            )
        given = custom_ops_library
        with using_libraries(map(Path, [given] if isinstance(given, str | PathLike) else given)):
            session = open_session(source, optimize=True, provider=provider, threads=threads)
        super().__init__(states, session.run)
