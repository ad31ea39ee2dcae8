"""Making inner tensors the inputs and outputs of a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphmill.ir import Declared, DType, Graph, Node, Port, Value
from graphmill.ir.editing import discard
from graphmill.ir.inference import infer_shapes
from graphmill.ir.state import read_pairs, write_pairs
from graphmill.passes import ModelPass, PassProperty, PassRefused, Relation, register
from graphmill.passes.interface.names import nearest
from graphmill.passes.interface.shapes import proved_sizes
from graphmill.runtime.data import Outputs, Sample
from graphmill.runtime.interface import Interface, Slot

_DTYPES = {str(dtype): dtype for dtype in DType if dtype} | {
    "fp16": DType.FLOAT16,
    "bf16": DType.BFLOAT16,
    "fp32": DType.FLOAT,
    "float32": DType.FLOAT,
    "fp64": DType.DOUBLE,
    "float64": DType.DOUBLE,
}


@register
@dataclass(kw_only=True)
class CutGraph(ModelPass):
    """Make the model start and end at these tensors of its main graph.

    Each is `NAME` or `NAME:DTYPE`, where another type than the tensor's adds a Cast. The inputs
    that are still needed follow the new ones, and all that the outputs do not need is removed.
    A state whose input stays keeps its output.
    """

    properties = PassProperty.CHANGES_INTERFACE | PassProperty.CHANGE_DYNAMIC_STATE

    inputs: tuple[str, ...] = ()
    """The tensors that become inputs."""
    outputs: tuple[str, ...] = ()
    """The tensors that become the outputs. Without any, the outputs stay."""

    def run_on_model(self, model: Graph) -> bool:
        inputs, outputs = self.ends(model)
        fed = {end.value: _make_input(model, end) for end in inputs}
        ports = []
        for end in outputs:
            value = fed[end.value].value if end.value in fed else end.value
            if end.is_cast:
                value.name = model.fresh_name(end.name)
                value = _cast(value, end.dtype, end.name)
            ports.append(replace(end.port, value=value))
        model.set_outputs(ports)
        model.set_inputs(fed.values())
        for node in reversed(model.nodes()):
            if not any(value.is_used for value in node.outputs):
                discard(node)
        for value in [value for value in model.initializers if not value.is_used]:
            del model.initializers[value]
        names = {end.name for end in inputs}
        write_pairs(model, [pair for pair in read_pairs(model) if pair.input in names])
        return True

    def relation(self) -> Relation:
        return _Cutting(self)

    def ends(self, model: Graph) -> tuple[list[_End], list[_End]]:
        """All inputs and all outputs of the result."""
        values = {value.name: value for value in model.values()}
        inputs = list(_find(self.inputs, values, model, model.input_ports))
        outputs = list(_find(self.outputs, values, model, model.output_ports))
        outputs = outputs or [
            _End(port.value.name, port, port.value.dtype) for port in model.output_ports
        ]
        cut = {end.value for end in inputs}
        needed = _needed([end.value for end in outputs], cut)
        while states := _missing_states(model, needed | cut, outputs):
            outputs += states
            needed |= _needed([end.value for end in states], needed | cut)
        inputs += [
            _End(port.value.name, port, port.value.dtype)
            for port in model.input_ports
            if port.value in needed
        ]
        starts = {end.value: end for end in inputs}
        for end in outputs:
            if end.value in starts and (end.is_cast or starts[end.value].is_cast):
                raise PassRefused(
                    None, f'"{end.name}" is an input and an output, so it has one type'
                )
        return inputs, outputs


@dataclass(frozen=True)
class _End:
    """An input or output of the result. Its port holds the value that the source has there."""

    name: str
    port: Port
    dtype: DType

    @property
    def value(self) -> Value:
        return self.port.value

    @property
    def is_cast(self) -> bool:
        return bool(self.value.dtype) and self.dtype is not self.value.dtype

    @property
    def slot(self) -> Slot:
        slot = Slot.of(self.port)
        return replace(slot, has_default=slot.has_default and not self.is_cast)


@dataclass(frozen=True)
class _Cutting(Relation):
    cut: CutGraph

    def bind(self, source: Graph) -> Relation:
        """The source gives out each tensor at which it is cut, in the type that the result has."""
        infer_shapes(source)
        inputs, outputs = self.cut.ends(source)
        taps = {port.value: port for port in source.output_ports}

        def tap(end: _End, *, is_input: bool) -> str:
            value = end.value
            if end.is_cast:
                users = value.users
                value = _cast(value, end.dtype, source.fresh_name(f"{end.name}:{end.dtype}"))
                if is_input:  # The result sees only what survives that type.
                    back = _cast(value, end.value.dtype, source.fresh_name(end.name))
                    _reroute(users, end.value, back)
            taps.setdefault(value, replace(end.port, value=value))
            return value.name

        given = [end for end in inputs if end.value in source.inputs and not end.is_cast]
        fed = {end.name: tap(end, is_input=True) for end in inputs if end not in given}
        seen = {end.name: tap(end, is_input=False) for end in outputs}
        source.set_outputs(taps.values())
        source.sort()
        wanted = Interface(*(tuple(end.slot for end in side) for side in (inputs, outputs)))
        return _Cut(wanted, [end.name for end in given], fed, seen)


@dataclass(frozen=True)
class _Cut(Relation):
    wanted: Interface
    given: list[str]
    """The inputs that the source has too."""
    fed: dict[str, str]
    seen: dict[str, str]
    """For the other inputs, and for the outputs, the source's output that holds their value."""

    def interface(self, before: Interface) -> Interface:
        return self.wanted

    def feed(self, sample: Sample, outputs: Outputs) -> Sample:
        given = {name: sample[name] for name in self.given if name in sample}
        return given | {name: outputs[tap] for name, tap in self.fed.items()}

    def expected(self, outputs: Outputs) -> Outputs:
        return {name: outputs[tap] for name, tap in self.seen.items()}


def _find(
    specs: Sequence[str], values: dict[str, Value], model: Graph, ports: Sequence[Port]
) -> Iterator[_End]:
    """Names may hold commas and colons, so these separate only where the model has no such name."""
    found: dict[str, DType | None] = {}
    for spec in specs:
        head, _, suffix = spec.rpartition(":")
        is_one = spec in values or (head in values and suffix in _DTYPES)
        for item in [spec] if is_one else spec.split(","):
            name, dtype = _parse(item, values, model)
            if found.setdefault(name, dtype) != dtype:
                raise PassRefused(None, f'"{name}" is given two different types')
    for name, dtype in found.items():
        value = values[name]
        port = next((port for port in ports if port.value is value), Port(value))
        declared = port.declared or _declaration(value)
        if dtype and declared.containers:
            raise PassRefused(None, f'"{name}" is {declared}; only a tensor takes a type')
        declared = replace(declared, dtype=dtype or declared.dtype)
        if not declared.dtype:
            raise PassRefused(None, f'the type of "{name}" is unknown; write {name}:float, say')
        yield _End(name, replace(port, declared=declared), dtype or value.dtype)


def _parse(item: str, values: dict[str, Value], model: Graph) -> tuple[str, DType | None]:
    name, _, suffix = item.rpartition(":")
    if item in values:
        return item, None
    if name in values:
        if suffix not in _DTYPES:
            raise PassRefused(
                None, f'"{suffix}" in "{item}" is no type; {nearest(suffix, _DTYPES)}'
            )
        return name, _DTYPES[suffix]
    name = name if suffix in _DTYPES else item
    if any(value.name == name for graph in model.graphs() for value in graph.values()):
        raise PassRefused(None, f'"{name}" lies inside an If, Loop or Scan, where no cut can be')
    raise PassRefused(None, f'the model has no tensor "{name}"; {nearest(name, values)}')


def _declaration(value: Value) -> Declared:
    """A file's own sizes may be stale, so only its rank is taken, where inference has none."""
    sizes, hint = proved_sizes(value), value.declared
    if sizes is None and hint is not None and hint.dims is not None:
        sizes = (None,) * len(hint.dims)
    return Declared(value.type.dtype, sizes, value.type.containers)


def _needed(outputs: list[Value], starts: set[Value]) -> set[Value]:
    """What the outputs are computed from, short of the starts."""
    needed: set[Value] = set()
    pending = list(outputs)
    while pending:
        if (value := pending.pop()) not in needed and value not in starts:
            needed.add(value)
            pending += value.producer.reads() if value.producer else []
    return needed


def _missing_states(model: Graph, read: set[Value], outputs: list[_End]) -> list[_End]:
    """The outputs that feed those states that are read, unless they are among these."""
    inputs = {value.name for value in model.inputs if value in read}
    missing = {pair.output for pair in read_pairs(model) if pair.input in inputs}
    missing -= {end.name for end in outputs}
    ports = [port for port in model.output_ports if port.value.name in missing]
    return [_End(port.value.name, port, port.value.dtype) for port in ports]


def _make_input(model: Graph, end: _End) -> Port:
    old = end.value
    if old in model.inputs and not end.is_cast:
        return end.port
    new = read = Value(model, end.name)
    users, old.name = old.users, model.fresh_name(end.name)
    if end.is_cast:
        read = _cast(new, old.dtype, model.fresh_name(end.name), first=True)
    _reroute(users, old, read)
    return replace(end.port, value=new)


def _cast(value: Value, dtype: DType, name: str, *, first: bool = False) -> Value:
    graph = value.graph
    node = Node(graph, "Cast", [value], outputs=[name], name=graph.fresh_name("Cast"))
    node.set_attr("to", int(dtype))
    graph.insert(node, before=graph.first if first else None)
    return node.output


def _reroute(users: list[Node], old: Value, new: Value) -> None:
    for user in users:
        user.set_inputs([new if value is old else value for value in user.inputs])
