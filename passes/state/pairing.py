"""Declaring that outputs are to be fed back to inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from graphmill.ir import Dim, Expr, Graph, Port
from graphmill.ir.dims import is_positive
from graphmill.ir.state import (
    Size,
    StatePair,
    declaration,
    fed_sizes,
    is_fixed,
    pair_faults,
    read_pairs,
    write_pairs,
)
from graphmill.passes import ModelPass, PassProperty, PassRefused, Relation, register
from graphmill.passes.interface.names import nearest, some
from graphmill.passes.state.feedback import Feedback


@register
@dataclass(kw_only=True)
class MakeStateful(ModelPass):
    """List pairs of an input and an output as states, which `StatefulRunner` feeds back.

    The graph stays as it is, so the model still runs anywhere.
    """

    properties = PassProperty.CHANGES_INTERFACE

    pairs: dict[str, str] | Literal["auto"] = "auto"
    """For each input its output. `auto` pairs `past_key_values.X` with `present.X`, and `X` with
    `XN` or `X_out`."""
    shapes: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    """For an input the shape of its first zeros: numbers, or names of other inputs' sizes."""

    def __post_init__(self) -> None:
        # On the command line, every value is text.
        self.shapes = {
            name: tuple(int(size) if str(size).isdecimal() else size for size in sizes)
            for name, sizes in self.shapes.items()
        }

    def run_on_model(self, model: Graph) -> bool:
        inputs = {port.value.name: port for port in model.input_ports}
        outputs = {port.value.name: port for port in model.output_ports}
        old, asked = read_pairs(model), self.names(list(inputs), list(outputs))
        if not asked and not old:
            problem = "no input and output have the names of a state"
            raise PassRefused(None, f"{problem}; write make-stateful:pairs={{INPUT: OUTPUT}}")
        for side, names, known in (("input", asked, inputs), ("output", asked.values(), outputs)):
            for name in names:
                if name not in known:
                    hint = nearest(name, known)
                    raise PassRefused(None, f'the model has no {side} "{name}"; {hint}')
        pairs = {pair.input: pair for pair in old}
        for start, end in asked.items():
            if start in pairs and pairs[start].output != end and self.pairs != "auto":
                other = pairs[start].output
                raise PassRefused(None, f'the input "{start}" is paired with "{other}" already')
            pairs.setdefault(start, StatePair(start, end, "zeros", ()))
        for name in self.shapes:
            if name not in pairs:
                raise PassRefused(None, f'the model has no state "{name}"; {nearest(name, pairs)}')

        for name, pair in pairs.items():
            start_port, end_port = inputs[name], outputs[pair.output]
            if name in self.shapes:
                pairs[name] = replace(pair, init="zeros", shape=self.shapes[name])
            elif pair not in old:
                pairs[name] = _started(pair, start_port, end_port, list(pairs.values()))
            _require_feedback(start_port, end_port)
        new = list(pairs.values())
        for fault in pair_faults(model, new):
            raise PassRefused(None, fault)
        write_pairs(model, new)
        self.context.recorder.report(
            self.name, {pair.input: pair.output for pair in new}, states_text(new)
        )
        return new != old

    def relation(self) -> Relation:
        return Feedback(self.names)

    def names(self, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
        """The output of each input that is to be a state."""
        if self.pairs != "auto":
            return self.pairs
        found = {name: [end for end in _partners(name) if end in outputs] for name in inputs}
        return {name: ends[0] for name, ends in found.items() if ends}


def states_text(pairs: Sequence[StatePair]) -> str:
    return "states: " + some(f'"{pair.input}" from "{pair.output}"' for pair in pairs)


def _partners(name: str) -> Iterator[str]:
    if name.startswith("past_key_values."):
        yield "present." + name.removeprefix("past_key_values.")
    yield from (f"{name}N", f"{name}_out")


def _require_feedback(start: Port, end: Port) -> None:
    """An output may declare less than inference proves."""
    taken, given = start.value.shape, end.value.shape
    if taken is None or given is None:
        return
    if len(taken) != len(given) or any(
        isinstance(a, int) and a != b and (isinstance(b, int) or is_positive(b - a))
        for a, b in zip(taken, given, strict=True)
    ):
        problem = f'so it cannot take "{end.value.name}", which is {end.value.type}'
        raise PassRefused(None, f'state "{start.value.name}" is {declaration(start)}, {problem}')


def _started(pair: StatePair, start: Port, end: Port, pairs: list[StatePair]) -> StatePair:
    """The pair with its initial value."""
    if (default := start.value.default) is not None:
        return replace(pair, init="default", shape=tuple(default.shape))
    taken, given = declaration(start), declaration(end)
    advice = f"give it as make-stateful:shapes={{{pair.input}: [SIZE, ...]}}"
    if taken.containers:  # The check of the pairs says so.
        return pair
    if taken.dims is None:
        raise PassRefused(None, f'the rank of state "{pair.input}" is unknown; {advice}')
    _require_feedback(start, end)
    model, shape = start.value.graph, []
    fed = fed_sizes(model, pairs)
    shapes = {value.name: value.shape for value in model.inputs}
    names = {s[axis]: name for name, at in fed.items() for n, axis in at if (s := shapes[n])}
    for axis, size in enumerate(taken.dims):
        after = given.dims[axis] if given.dims and axis < len(given.dims) else None
        before, proved = (v.shape[axis] if v.shape else None for v in (start.value, end.value))
        options: list[Size] = [size, proved if isinstance(proved, int) else None, after]
        options.append(None if proved is None else names.get(proved))
        if not is_fixed(size) and _grows(size, after, before, proved):
            options = [0]
        found = next((s for s in options if s is not None and (is_fixed(s) or s in fed)), None)
        if found is None:
            problem = f'state "{pair.input}" is {taken}, and no other input tells its axis {axis}'
            raise PassRefused(None, f"{problem}; {advice}")
        shape.append(found)
    return replace(pair, shape=tuple(shape))


def _grows(name: Size, next_name: Size, size: Dim | None, next_size: Dim | None) -> bool:
    """By inference, or else by what exporters call the axis of a key/value cache."""
    if isinstance(size, Expr) and isinstance(next_size, Expr):
        if size == next_size:
            return False
        rest = next_size - size
        if isinstance(rest, int) or not size.variables & rest.variables:
            return True
    if not isinstance(name, str) or name == next_name:
        return False
    return name.startswith("past") or name in re.split(r"\s*\+\s*", str(next_name))
