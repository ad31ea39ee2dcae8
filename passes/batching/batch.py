"""Finding the batch axis, and changing its size."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from graphmill.ir import Graph, Value
from graphmill.ir.inference import infer_shapes
from graphmill.passes import ModelPass, PassProperty, PassRefused, Relation, register
from graphmill.passes.batching.freeing import free_axis, step
from graphmill.passes.batching.rows import KEY, Rows
from graphmill.passes.batching.trail import Place, Trail
from graphmill.passes.folding.constant_folding import ConstantFolding
from graphmill.passes.interface.names import axes_text, nearest

_RECURRENT = {"GRU", "LSTM", "RNN"}


def followed(model: Graph, inputs: Mapping[Value, int]) -> Trail:
    """As far as the entries stay apart."""
    first, axis = next(iter(inputs.items()))
    trail = Trail((first.shape or ())[axis], places={v: Place(n) for v, n in inputs.items()})
    for node in model.nodes():
        try:
            step(trail, node)
        except PassRefused:
            continue
    return trail


def _anchored_axis(model: Graph, value: Value) -> int | None:
    """A MatMul takes any leading axis for a batch, so it speaks only for axis 0."""
    sizes = enumerate(value.shape or ())
    reached = {axis: followed(model, {value: axis}).anchors for axis, size in sizes if size != 0}
    recurrent = [axis for axis, ops in reached.items() if ops & _RECURRENT]
    others = [axis for axis, ops in reached.items() if (ops - {"MatMul"} if axis else ops)]
    return next(iter(recurrent + others), None)


def _outermost_reaching(model: Graph, inputs: list[Value]) -> dict[Value, int]:
    widest = sorted(inputs, key=lambda value: -(value.rank or 0))
    for axis in range(widest[0].rank or 0):
        for value in (value for value in widest if axis < (value.rank or 0)):
            places = followed(model, {value: axis}).places
            if any(output in places for output in model.outputs):
                return {value: axis}
    problem = "no batch axis found: no axis of an input can be followed to an output"
    raise PassRefused(None, f"{problem}; name it with axes")


def find_batch(model: Graph, given: Mapping[str, int], *, guess: bool = True) -> dict[str, int]:
    """The batch axis of each input that has one.

    Where no layer tells, `guess` takes axis 0, so that freeing it names the node that mixes rows.
    """
    ranks = {value.name: value.rank or 0 for value in model.inputs}
    for name, axis in given.items():
        if name not in ranks:
            raise PassRefused(None, f'the model has no input "{name}"; {nearest(name, [*ranks])}')
        if not -ranks[name] <= axis < ranks[name]:
            raise PassRefused(None, f'input "{name}" has no axis {axis}')
    if given:
        return {name: axis % ranks[name] for name, axis in given.items()}
    shapes = {v: v.shape for v in model.inputs if v.shape and v.default is None}
    if not shapes:
        raise PassRefused(None, "no batch axis found: no input is a tensor with a known axis")
    axes = {v: n for v in shapes if (n := _anchored_axis(model, v)) is not None}
    if not axes and not guess:
        axes = _outermost_reaching(model, [*shapes])
    lead = max(axes or shapes, key=lambda value: len(shapes[value]))
    size = shapes[lead][axes.setdefault(lead, 0)]
    found = {}
    for value, shape in shapes.items():
        own = shape[axes.get(value, 0)]
        is_parameter = value not in axes and len(shape) == 1 < len(shapes[lead])
        if not isinstance(own, int) or (own == size and not is_parameter):
            found[value.name] = axes.get(value, 0)
    return found


@dataclass(kw_only=True)
class _BatchPass(ModelPass):
    axes: dict[str, int] = field(default_factory=dict)
    """The batch axis of each input that has one. The default is to find them."""

    def _free(self, model: Graph, inputs: dict[str, int], size: int | str | None) -> dict[str, int]:
        try:
            return free_axis(model, inputs, size, by=self)
        except PassRefused:
            # Inference does not follow sizes through floats. Folding does, but it also hides which
            # constants came from the batch, so it comes second.
            folding = ConstantFolding()
            folding.context = self.context
            if not folding.run_on_model(model):
                raise
        infer_shapes(model)
        return free_axis(model, inputs, size, by=self)

    def _report(self, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        summary = f"the batch is axis {axes_text(inputs | outputs)}"
        axes: JsonValue = {"inputs": {**inputs}, "outputs": {**outputs}}
        self.context.recorder.report(self.name, axes, summary)


@register
@dataclass(kw_only=True)
class FindBatch(_BatchPass):
    """Mark and report the batch axis of each input and output."""

    properties = PassProperty.ESSENTIAL

    def run_on_model(self, model: Graph) -> bool:
        inputs = find_batch(model, self.axes, guess=False)
        places: dict[Value, Place] = {}
        for value in model.inputs:
            if value.name in inputs:
                places |= followed(model, {value: inputs[value.name]}).places
        outputs = {value.name: places[value].axis for value in model.outputs if value in places}
        self._report(inputs, outputs)
        ports = [value for value in (*model.inputs, *model.outputs) if value in places]
        changed = [value for value in ports if value.marks.get("batch") != places[value].axis]
        for value in changed:
            value.marks["batch"] = places[value].axis
        return bool(changed)


@register
@dataclass(kw_only=True)
class MimicSetBatchSize(_BatchPass):
    """Make hard-coded shapes follow the batch, and leave its size as it is."""

    properties = PassProperty.ESSENTIAL

    def run_on_model(self, model: Graph) -> bool:
        before = [node.key() for node in model.nodes()]
        self._free(model, find_batch(model, self.axes), None)
        return before != [node.key() for node in model.nodes()]


@register
@dataclass(kw_only=True)
class SetBatchSize(_BatchPass):
    """Give the model another batch size, where its rows provably stay apart."""

    properties = PassProperty.CHANGES_INTERFACE

    batch: int | str = "dynamic"
    """A number of 1 or more, or `dynamic`."""

    def __post_init__(self) -> None:
        if self.batch != "dynamic":
            if not str(self.batch).isdecimal() or int(self.batch) < 1:
                raise ValueError(f"batch is {self.batch}, but should be 1 or more, or dynamic")
            self.batch = int(self.batch)

    def run_on_model(self, model: Graph) -> bool:
        inputs = find_batch(model, self.axes)
        size = self.batch if isinstance(self.batch, int) else _free_name(model, inputs)
        outputs = self._free(model, inputs, size)
        self._report(inputs, outputs)
        entry = json.dumps({"version": 1, "size": size, "inputs": inputs, "outputs": outputs})
        model.header.metadata = {**model.header.metadata, KEY: entry}
        return True

    def relation(self) -> Relation:
        return Rows(self.batch)


def _free_name(model: Graph, axes: Mapping[str, int]) -> str:
    """The name that the batch has, or else one that no other size has."""
    own, taken = [], set()
    for port in model.input_ports:
        for axis, dim in enumerate((port.declared and port.declared.dims) or ()):
            if axes.get(port.value.name) != axis:
                taken.add(dim)
            elif isinstance(dim, str) and dim.isidentifier():
                own.append(dim)
    names = [*own, "batch", *(f"batch_{n + 2}" for n in range(len(taken)))]
    return next(name for name in names if name not in taken)
