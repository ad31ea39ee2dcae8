"""Inputs in the element types that older runtimes can feed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphmill.ir import DType, Graph, Node, Port, Value
from graphmill.ir.builder import Builder
from graphmill.ir.state import declaration, read_pairs
from graphmill.passes import (
    Composite,
    ModelPass,
    PassProperty,
    PassRefused,
    PassSpecError,
    Relation,
    Run,
    Step,
    register,
)
from graphmill.passes.interface.names import nearest
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.errors import RunError
from graphmill.runtime.interface import Interface
from graphmill.runtime.relation import Call

_TYPES = {
    name: DType.of(np.dtype(name))
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64"),
    )
}


@register
@dataclass(kw_only=True)
class ChangePlaceholderTypes(ModelPass):
    """Retype inputs, and cast them back inside.

    int64 becomes int32. uint8, and what only Shape or a Cast to float32 reads, becomes float32.
    """

    properties = PassProperty.CHANGES_INTERFACE | PassProperty.CHANGE_DYNAMIC_STATE

    keep: tuple[str, ...] = ()
    """Inputs that keep their types."""
    types: dict[str, str] = field(default_factory=dict)
    """For some inputs the type to take, such as `int32`."""

    def __post_init__(self) -> None:
        for name, text in self.types.items():
            if text not in _TYPES:
                raise PassSpecError(f'unknown type "{text}"; {nearest(text, _TYPES)}')
            if name in self.keep:
                raise PassSpecError(f'input "{name}" is both kept and given a type')

    def run_on_model(self, model: Graph) -> bool:
        names = [value.name for value in model.inputs]
        for name in (*self.keep, *self.types):
            if name not in names:
                raise PassRefused(None, f'the model has no input "{name}"; {nearest(name, names)}')
        states, before = {pair.input for pair in read_pairs(model)}, model.input_ports
        ports = tuple(self._retyped(port, states) for port in before)
        model.set_inputs(ports)
        return ports != before

    def relation(self) -> Relation:
        return _CastInputs(self)

    def _retyped(self, port: Port, states: set[str]) -> Port:
        old, graph, name = port.value, port.value.graph, port.value.name
        dtype = _TYPES[self.types[name]] if name in self.types else _usual_type(old)
        if name in self.keep or dtype is old.dtype:
            return port
        is_tied = old.default is not None or old.is_output or name in states
        if is_tied or old.type.containers or old.dtype not in _TYPES.values():
            if name in self.types:
                why = "has a default, is an output or a state, or is no tensor of numbers"
                raise PassRefused(None, f'input "{name}" {why}, so its type cannot change')
            return port
        if name in self.types and not np.can_cast(old.dtype.numpy, dtype.numpy):
            self.context.recorder.note(
                f'input "{name}" is now {dtype.numpy}, which cannot hold every {old.dtype.numpy}; '
                "verification covers only values that it holds"
            )
        new, m = Value(graph, name), Builder(graph)
        new.type, old.name = replace(old.type, dtype=dtype), graph.fresh_name(name)
        back = m.cast(new, old.dtype)
        if not all(_reads_as(user, dtype) for user in old.users):
            m.commit([back], before=graph.first, hint=name)
        for user in old.users:
            read = new if _reads_as(user, dtype) else back
            user.set_inputs([read if value is old else value for value in user.inputs])
        return replace(port, value=new, declared=replace(declaration(port), dtype=dtype))


def _reads_as(user: Node, dtype: DType) -> bool:
    return user.op == "Shape" or (user.op == "Cast" and user.attrs.get("to") == dtype)


def _usual_type(value: Value) -> DType:
    if value.dtype is DType.INT64:
        return DType.INT32
    as_float = value.users and all(_reads_as(user, DType.FLOAT) for user in value.users)
    return DType.FLOAT if as_float or value.dtype is DType.UINT8 else value.dtype


@dataclass(frozen=True)
class _CastInputs(Relation):
    change: ChangePlaceholderTypes
    taken: Mapping[str, DType] = field(default_factory=dict)
    """By the result. Which inputs change depends on their readers when the pass runs."""

    def bind_result(self, result: Graph) -> Relation:
        taken = {port.value.name: declaration(port).dtype for port in result.input_ports}
        return replace(self, taken=taken)

    def interface(self, before: Interface) -> Interface:
        inputs = (
            replace(s, declared=replace(s.declared, dtype=self._type(s.name, s.declared.dtype)))
            for s in before.inputs
        )
        return replace(before, inputs=tuple(inputs))

    def record(self, runs: list[Run], source: Call) -> list[Run]:
        def fitted(run: Run) -> Run:
            if not (unfit := self._unfit(run.sample)):
                return run
            sample = {**run.sample, **{name: _nearest(*both) for name, both in unfit.items()}}
            return Run(run.label, sample, source(sample))

        return [fitted(run) for run in runs]

    def _unfit(self, sample: Sample) -> dict[str, tuple[np.ndarray, DType]]:
        """Only a type that was asked for excuses a loss. One of the pass's choice must not lose."""
        return {
            name: (data, _TYPES[text])
            for name, text in self.change.types.items()
            if isinstance(data := sample.get(name), np.ndarray)
            and not _holds(data, _TYPES[text]).all()
        }

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        for name in self._unfit(sample):  # Such as an input that a cut has made.
            raise RunError(f'{self.change.types[name]} cannot hold the values of "{name}"')
        return {
            name: data.astype(self._type(name, DType.of(data.dtype)).numpy)
            if isinstance(data, np.ndarray)
            else data
            for name, data in sample.items()
        }

    def _type(self, name: str, old: DType) -> DType:
        if name in self.change.types:
            return _TYPES[self.change.types[name]]
        if name in self.change.keep or self.taken.get(name, old) is old:
            return old
        return DType.INT32 if old is DType.INT64 else DType.FLOAT


def _holds(data: np.ndarray, dtype: DType) -> np.ndarray:
    with np.errstate(all="ignore"):
        new = data.astype(dtype.numpy)
        same = (new.astype(data.dtype) == data) & ((new < 0) == (data < 0))
    return np.asarray(same | (np.isnan(data) & np.isnan(new)))


def _nearest(data: np.ndarray, dtype: DType) -> np.ndarray:
    """Values in the type of the data that the other type holds too."""
    wide = data.astype(np.float64)
    if dtype is DType.BOOL:
        wide = np.rint(wide).clip(0, 1)
    elif dtype.is_float:
        wide = wide.clip(np.finfo(dtype.numpy).min, np.finfo(dtype.numpy).max)
    else:
        wide = np.rint(wide).clip(np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
    with np.errstate(all="ignore"):
        near = np.asarray(wide).astype(dtype.numpy).astype(data.dtype)
    near = np.where(_holds(near, dtype), near, np.zeros_like(near))
    return np.where(_holds(data, dtype), data, near)


@register
@dataclass(kw_only=True)
class MOCLegacyTransformations(Composite):
    """Run `change-placeholder-types`, and then the rules that remove and merge Casts."""

    keep: tuple[str, ...] = ()
    """Inputs that keep their types."""
    types: dict[str, str] = field(default_factory=dict)
    """For some inputs the type to take, such as `int32`."""

    def steps(self) -> Sequence[Step]:
        rules = ("eliminate-cast", "merge-casts", "merge-casts-nonzero", "cast-constant-of-shape")
        retyping = Step.of(ChangePlaceholderTypes, keep=self.keep, types=self.types)
        return [retyping, Step.of("graph-rewrite", rules=rules)]
