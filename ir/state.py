"""States: inputs that take what an output gave on the call before, as the metadata lists them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeAlias, TypeGuard

from graphmill.ir.errors import ModelError
from graphmill.ir.graph import Graph, Port
from graphmill.ir.interface import required_declaration
from graphmill.ir.types import Declared

KEY = "graphmill.state"
VERSION = 1

Size: TypeAlias = int | str | None


@dataclass(frozen=True)
class StatePair:
    input: str
    output: str
    init: Literal["zeros", "default"]
    shape: tuple[int | str, ...]
    """At the start. A name takes its size from a fed input, and an axis that grows is 0."""


@dataclass(frozen=True)
class TimeAxes:
    """Of a model that takes a sequence in pieces: the axis of each port that has steps."""

    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)


def read_pairs(model: Graph) -> list[StatePair]:
    """Raises ModelError if the metadata is damaged, or of a newer version."""
    if (content := _content(model)) is None:
        return []
    if not isinstance(entries := content.get("pairs"), list):
        raise _damaged("it has no list of pairs")
    return [_pair(entry, number) for number, entry in enumerate(entries, 1)]


def read_time(model: Graph) -> TimeAxes:
    match (_content(model) or {}).get("time"):
        case None:
            return TimeAxes()
        case {"inputs": dict(inputs), "outputs": dict(outputs)} if all(
            type(axis) is int and axis >= 0 for axis in (*inputs.values(), *outputs.values())
        ):
            return TimeAxes(inputs, outputs)
    raise _damaged("its time needs the axes of inputs and of outputs")


def write_pairs(model: Graph, pairs: Sequence[StatePair], time: TimeAxes | None = None) -> None:
    """Without `time`, the axes stay for those ports that the model still has."""
    if not pairs:
        model.header.metadata.pop(KEY, None)
        return
    time = time or read_time(model)
    inputs, outputs = (
        {port.value.name: axes[port.value.name] for port in ports if port.value.name in axes}
        for axes, ports in ((time.inputs, model.input_ports), (time.outputs, model.output_ports))
    )
    content = {"version": VERSION, "pairs": [asdict(pair) for pair in pairs]}
    if inputs:
        content["time"] = asdict(TimeAxes(inputs, outputs))
    model.header.metadata[KEY] = json.dumps(content)


def declaration(port: Port) -> Declared:
    return required_declaration(port) or Declared()


def is_fixed(size: Size) -> TypeGuard[int]:
    return isinstance(size, int) and size >= 0


def fed_sizes(model: Graph, pairs: Sequence[StatePair]) -> dict[str, list[tuple[str, int]]]:
    """For each name of a size, the inputs and axes that have it, states aside."""
    states = {pair.input for pair in pairs}
    places: dict[str, list[tuple[str, int]]] = {}
    for port in model.input_ports:
        if port.value.name not in states and not (declared := declaration(port)).containers:
            for axis, size in enumerate(declared.dims or ()):
                if isinstance(size, str) and size not in ("", "?"):
                    places.setdefault(size, []).append((port.value.name, axis))
    return places


def state_faults(model: Graph) -> list[str]:
    """One line for each way in which the metadata does not fit the model."""
    try:
        read_time(model)
        return list(pair_faults(model, read_pairs(model)))
    except ModelError as error:
        return [str(error)]


def pair_faults(model: Graph, pairs: Sequence[StatePair]) -> Iterator[str]:
    if not pairs:
        return
    inputs, outputs = _by_name(model.input_ports), _by_name(model.output_ports)
    named = Counter(end for p in pairs for end in (("input", p.input), ("output", p.output)))
    for (side, name), count in named.items():
        if name not in (inputs if side == "input" else outputs):
            yield f'a state has the {side} "{name}", which the model lacks'
        elif count > 1:
            yield f'the {side} "{name}" belongs to {count} states'
    sizes = fed_sizes(model, pairs)
    for pair in pairs:
        if pair.input not in inputs or pair.output not in outputs:
            continue
        start, state = inputs[pair.input], f'state "{pair.input}"'
        taken, given = declaration(start), declaration(outputs[pair.output])
        if taken.containers or given.containers:
            yield f"{state} is {taken if taken.containers else given}; only a tensor can be a state"
        elif (given.dtype and taken.dtype != given.dtype) or not agree(taken.dims, given.dims):
            yield f'{state} is {taken}, so it cannot take "{pair.output}", which is {given}'
        elif not agree(taken.dims, pair.shape):
            yield f"{state} is {taken}, so it cannot start as {Declared(taken.dtype, pair.shape)}"
        elif pair.init == "default" and start.value.default is None:
            yield f"{state} starts from its default, but has none"
        elif unknown := [s for s in pair.shape if isinstance(s, str) and s not in sizes]:
            yield f'{state} starts with the size "{unknown[0]}", which no other input has'


def agree(first: Sequence[Size] | None, second: Sequence[Size] | None) -> bool:
    """Whether one tensor can have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and not any(
        is_fixed(a) and is_fixed(b) and a != b for a, b in zip(first, second, strict=True)
    )


class StateKeeper:
    """Made before a change of the interface, it brings the pairs up to date afterwards."""

    def __init__(self, model: Graph) -> None:
        self._model = model
        self._pairs = read_pairs(model)
        self._sizes = fed_sizes(model, self._pairs)
        self._dims = self._input_dims()

    def refit(self) -> None:
        """Raises ModelError if a state cannot be kept. Pairs that were rewritten stay so."""
        model = self._model
        pairs, dims, inputs = read_pairs(model), self._input_dims(), _by_name(model.input_ports)
        sizes = fed_sizes(model, pairs)

        def refitted(pair: StatePair) -> StatePair:
            if pair not in self._pairs or pair.input not in inputs:
                return pair
            if pair.init == "default" and (default := inputs[pair.input].value.default):
                return replace(pair, shape=tuple(default.shape))
            return replace(pair, shape=tuple(size(pair, axis) for axis in range(len(pair.shape))))

        def size(pair: StatePair, axis: int) -> int | str:
            start = pair.shape[axis]
            old, new = (_at(known, pair.input, axis) for known in (self._dims, dims))
            if old != new and start == 0 and is_fixed(new):
                raise ModelError(f'axis {axis} of state "{pair.input}" grows; leave it dynamic')
            options = [new] if old != new and start != 0 else []
            if isinstance(start, str):
                options += [start, *(_at(dims, *place) for place in self._sizes.get(start, ()))]
            return next(
                (s for s in options if s is not None and (is_fixed(s) or s in sizes)), start
            )

        fitted = [refitted(pair) for pair in pairs]
        for fault in pair_faults(model, fitted):
            raise ModelError(f"the new interface breaks a state: {fault}")
        if fitted != pairs:
            write_pairs(model, fitted)

    def _input_dims(self) -> dict[str, tuple[Size, ...]]:
        return {port.value.name: declaration(port).dims or () for port in self._model.input_ports}


def _at(dims: dict[str, tuple[Size, ...]], name: str, axis: int) -> Size:
    sizes = dims.get(name, ())
    return sizes[axis] if axis < len(sizes) else None


def _by_name(ports: Sequence[Port]) -> dict[str, Port]:
    return {port.value.name: port for port in ports}


def _content(model: Graph) -> dict[str, Any] | None:
    if (text := model.header.metadata.get(KEY)) is None:
        return None
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise _damaged("it is not JSON") from None
    version = content.get("version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged("it has no version")
    if version > VERSION:
        raise ModelError(
            f'the metadata "{KEY}" has version {version}, but this graphmill reads up to '
            f"{VERSION}; upgrade graphmill"
        )
    return dict(content)


def _pair(entry: object, number: int) -> StatePair:
    match entry:
        case {"input": str(start), "output": str(end), "init": init, "shape": list(shape)}:
            if init not in ("zeros", "default"):
                raise _damaged(f'the init of pair {number} is neither "zeros" nor "default"')
            if not all(type(size) is str or (type(size) is int and size >= 0) for size in shape):
                raise _damaged(f"the shape of pair {number} is not a list of sizes and names")
            return StatePair(start, end, "zeros" if init == "zeros" else "default", tuple(shape))
    raise _damaged(f"pair {number} needs an input, an output, an init and a shape")


def _damaged(problem: str) -> ModelError:
    return ModelError(
        f'the metadata "{KEY}" is damaged: {problem}; remove it and make the model stateful again'
    )
