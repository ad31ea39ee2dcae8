"""Resource variables. Each becomes a state, which these operators read and set in file order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from graphmill.formats.circle.builder import Arity, BuilderBase, MultiOutputBuilder
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator, Subgraph
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value


@dataclass(frozen=True)
class _Variable:
    """The same in all subgraphs, whichever tensor holds its handle."""

    container: str
    name: str


@builder("VAR_HANDLE")
class VarHandle(BuilderBase):
    arity = Arity(inputs=0)
    takes_handles = True

    def validate(self, node: Operator) -> Iterator[str]:
        if not node.outputs[0].is_resource:
            yield "its output must have type RESOURCE"

    def emit(self, g: Emitter, node: Operator) -> None:
        """A handle is only a name, which its users look up."""


@builder("READ_VARIABLE")
class ReadVariable(MultiOutputBuilder):
    arity = Arity(inputs=1)
    moves_data = True
    takes_handles = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _access(node, node.outputs[0])

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        return [g.states.by_key[_variable(node)].current]


@builder("ASSIGN_VARIABLE")
class AssignVariable(MultiOutputBuilder):
    arity = Arity(inputs=2, outputs=0)
    takes_handles = True

    def validate(self, node: Operator) -> Iterator[str]:
        yield from _access(node, node.operand(1))

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        variable = _variable(node)
        assert variable is not None
        if variable not in g.states.by_key:
            g.states.declare(variable, variable.name, node.operand(1), None)
        g.states.write(variable, g.stored(node, 1), node.operand(1))
        return []


@builder("CALL_ONCE")
class CallOnce(MultiOutputBuilder):
    arity = Arity(inputs=0, outputs=0)

    def validate(self, node: Operator) -> Iterator[str]:
        init = node.file.subgraphs[node.called[0]]
        for step in init.operators:
            value = step.input(1) if step.name == "ASSIGN_VARIABLE" else None
            if step.name != "VAR_HANDLE" and (value is None or value.data is None):
                yield f"subgraph {init.index} does more than assign constants: it has {step.name}"
                return
        for variable, _ in _assignments(node):
            if _first_values(node.subgraph)[variable][0] < node.index:
                yield f'it sets the variable "{variable.name}", which was assigned before'

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        for variable, value in dict(_assignments(node)).items():
            g.states.declare(variable, variable.name, value, value.data)
        return []


def _variable(node: Operator) -> _Variable | None:
    """The variable whose handle is input 0."""
    handle = node.input(0)
    source = node.subgraph.producer(handle) if handle else None
    if source is None or source.name != "VAR_HANDLE":
        return None
    return _Variable(source.options.text("container"), source.options.text("shared_name"))


def _access(node: Operator, value: Operand) -> Iterator[str]:
    if (variable := _variable(node)) is None:
        yield "input 0 must come from a VAR_HANDLE"
        return
    position, first = _first_values(node.subgraph).get(variable, (node.index + 1, value))
    if position > node.index:
        yield f'the variable "{variable.name}" is read before it is assigned'
    elif value.is_resource:
        yield f'the variable "{variable.name}" cannot hold a handle'
    elif value.dtype is not first.dtype:
        yield f'the variable "{variable.name}" holds {first.dtype}, not {value.dtype}'
    elif value.rank and first.rank and value.rank != first.rank:
        yield f'the variable "{variable.name}" has rank {first.rank}, not {value.rank}'


def _assignments(node: Operator) -> Iterator[tuple[_Variable, Operand]]:
    """What an operator assigns, itself or through the subgraph that it calls once."""
    steps = node.file.subgraphs[node.called[0]].operators if node.name == "CALL_ONCE" else [node]
    for step in steps:
        if step.name == "ASSIGN_VARIABLE" and (name := _variable(step)) and step.input(1):
            yield name, step.operand(1)


_FIRST_VALUES: WeakKeyDictionary[Subgraph, dict[_Variable, tuple[int, Operand]]] = (
    WeakKeyDictionary()
)


def _first_values(subgraph: Subgraph) -> dict[_Variable, tuple[int, Operand]]:
    """For each variable, the first operator that assigns it, and the tensor that it gives."""
    if subgraph not in _FIRST_VALUES:
        found = _FIRST_VALUES[subgraph] = {}
        for node in subgraph.operators:
            for variable, value in _assignments(node):
                found.setdefault(variable, (node.index, value))
    return _FIRST_VALUES[subgraph]
