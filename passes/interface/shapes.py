"""Fixing the sizes of inputs, and declaring what follows for the outputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import TypeAlias

from graphmill.ir import Declared, Dim, Graph, Port, Value
from graphmill.ir.inference import infer_shapes
from graphmill.ir.state import is_fixed
from graphmill.passes import ModelPass, PassProperty, PassRefused, Relation, register
from graphmill.passes.interface.names import nearest

Size: TypeAlias = int | str | None


@register
@dataclass(kw_only=True)
class SetInputShapes(ModelPass):
    """Fix dynamic sizes of the inputs, name them, or declare that they are equal.

    A size that the model has fixed cannot change, since its constants may depend on it.
    """

    properties = PassProperty.CHANGES_INTERFACE

    shapes: dict[str, tuple[Size, ...]] = field(default_factory=dict)
    """For each input its sizes: a number, a name, or `?` for one that stays as it is."""
    dims: dict[str, int | str] = field(default_factory=dict)
    """For each name of a size its number, or the name of the sizes that it always equals."""
    missing_ok: bool = False
    """Whether a name that the model lacks is only worth a note."""

    def __post_init__(self) -> None:
        # On the command line, every value is text.
        self.shapes = {name: tuple(map(_typed, sizes)) for name, sizes in self.shapes.items()}
        self.dims = {name: int(to) if str(to).isdecimal() else to for name, to in self.dims.items()}

    def run_on_model(self, model: Graph) -> bool:
        before = [port.declared for port in model.input_ports], dict(model.header.marks)
        for problem in self.narrow(model):
            self.context.recorder.note(problem)
        if before == ([port.declared for port in model.input_ports], model.header.marks):
            return False
        infer_shapes(model)
        declare_outputs(model)
        return True

    def relation(self) -> Relation:
        return _Narrowing(self)

    def narrow(self, model: Graph) -> list[str]:
        """Edit what the inputs declare. Returns a line for each name that the model lacks."""
        ports = model.input_ports
        inputs = [port.value.name for port in ports]
        written = [
            *(port.declared.dims or () for port in ports if port.declared),
            *(self.shapes.get(name, ()) for name in inputs),
        ]
        names = [dim for dims in written for dim in dims if isinstance(dim, str)]
        missing = [
            self._lacking("input", name, inputs) for name in self.shapes if name not in inputs
        ] + [
            self._lacking("input size named", name, names)
            for name in dict.fromkeys([*self.dims, *self.dims.values()])
            if isinstance(name, str) and name not in names
        ]
        if missing and not self.missing_ok:
            raise PassRefused(None, missing[0])
        dims = {name: _resolved(name, self.dims) for name in self.dims if name in names}
        model.set_inputs([self._narrowed(port, dims) for port in ports])
        if equal := {to for to in dims.values() if isinstance(to, str)}:
            marks = model.header.marks
            marks["equal_dims"] = sorted(equal.union(marks.get("equal_dims", ())))
        return missing

    def _lacking(self, what: str, name: str, known: list[str]) -> str:
        """A name that is no typo is another model's, and all that lack it then share one line."""
        problem = f'the model has no {what} "{name}"'
        is_foreign = self.missing_ok and not get_close_matches(name, known)
        return problem if is_foreign else f"{problem}; {nearest(name, known)}"

    def _narrowed(self, port: Port, dims: dict[str, int | str]) -> Port:
        name, declared = port.value.name, port.declared or Declared()
        asked = self.shapes.get(name)
        if asked is None:
            if declared.dims is None or declared.containers:
                return port
            sizes = _substituted(declared.dims, dims)
        else:
            sizes = _merged(name, declared, asked, dims)
        if sizes == declared.dims:
            return port
        default = port.value.default
        if default is not None and not _fits(sizes, default.shape):
            problem = f"has a default of the shape {_text(default.shape)}"
            raise PassRefused(None, f'input "{name}" {problem}, so it cannot be {_text(sizes)}')
        denotations = declared.denotations if declared.dims is not None else ()
        return replace(port, declared=replace(declared, dims=sizes, denotations=denotations))


@dataclass(frozen=True)
class _Narrowing(Relation):
    """The result is its source, on those samples that have the new shapes."""

    change: SetInputShapes

    def bind(self, source: Graph) -> Relation:
        self.change.narrow(source)
        return self


@register
@dataclass(kw_only=True)
class DeclareOutputShapes(ModelPass):
    """Make the outputs declare the sizes that inference proves, as numbers or inputs' names."""

    properties = PassProperty.ESSENTIAL

    def run_on_model(self, model: Graph) -> bool:
        return declare_outputs(model)


def declare_outputs(model: Graph) -> bool:
    ports = []
    for port in model.output_ports:
        old, proved = port.declared, proved_sizes(port.value)
        if old is not None and proved is not None:
            denotations = old.denotations
            if old.dims is not None and len(old.dims) == len(proved):
                pairs = zip(old.dims, proved, strict=True)
                proved = tuple(dim if size is None else size for dim, size in pairs)
            else:
                denotations = ()
            if proved != old.dims:
                port = replace(port, declared=replace(old, dims=proved, denotations=denotations))
        ports.append(port)
    changed = tuple(ports) != model.output_ports
    model.set_outputs(ports)
    return changed


def proved_sizes(value: Value) -> tuple[Size, ...] | None:
    """A value's shape in the terms of the model's inputs."""
    if value.shape is None:
        return None
    names: dict[Dim, str] = {
        size: dim
        for port in value.graph.root.input_ports
        if port.declared is not None
        for dim, size in zip(port.declared.dims or (), port.value.shape or (), strict=False)
        if isinstance(dim, str)
    }
    return tuple(size if isinstance(size, int) else names.get(size) for size in value.shape)


def _merged(
    name: str, declared: Declared, asked: tuple[Size, ...], dims: dict[str, int | str]
) -> tuple[Size, ...]:
    if declared.containers:
        raise PassRefused(None, f'input "{name}" is {declared}; only a tensor takes a shape')
    had = (None,) * len(asked) if declared.dims is None else declared.dims
    problem = f'input "{name}" is {declared}, so it cannot be {_text(asked)}'
    if len(had) != len(asked):
        raise PassRefused(None, f"{problem}; give {len(had)} sizes")
    sizes: list[Size] = []
    for dim, old, new in zip(had, _substituted(had, dims), _substituted(asked, dims), strict=True):
        if is_fixed(dim) and new != dim:
            raise PassRefused(None, f"{problem}; a size that the model has fixed cannot change")
        if is_fixed(old) and is_fixed(new) and old != new:
            raise PassRefused(None, f'{problem} while "{dim}" is {old}')
        sizes.append(old if new is None or (dim in dims and not is_fixed(new)) else new)
    return tuple(sizes)


def _resolved(name: str, dims: dict[str, int | str]) -> int | str:
    """The end of a chain such as a=b, b=1; or the first name of a ring such as a=b, b=a."""
    chain = [name]
    while isinstance(to := dims.get(chain[-1], chain[-1]), str) and to not in chain:
        chain.append(to)
    return to if isinstance(to, int) else min(chain[chain.index(to) :])


def _substituted(sizes: tuple[Size, ...], dims: dict[str, int | str]) -> tuple[Size, ...]:
    return tuple(dims.get(size, size) if isinstance(size, str) else size for size in sizes)


def _fits(sizes: tuple[Size, ...], shape: tuple[int, ...]) -> bool:
    return len(sizes) == len(shape) and all(
        not is_fixed(size) or size == actual for size, actual in zip(sizes, shape, strict=True)
    )


def _typed(size: Size) -> Size:
    if not isinstance(size, str):
        return size
    return int(size) if size.isdecimal() else None if size == "?" else size


def _text(sizes: tuple[Size, ...]) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in sizes)}]"
