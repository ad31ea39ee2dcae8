"""Finding the axis that recurrent layers walk, and proving that nothing else mixes its steps."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from graphmill.ir import Graph, Node, Port
from graphmill.ir.graph import Author
from graphmill.ir.inference import infer_shapes
from graphmill.ir.state import declaration, is_fixed
from graphmill.passes import PassRefused
from graphmill.passes.batching.freeing import RULES, Rule, free_axis, refuse_counting, step
from graphmill.passes.batching.trail import Place, Trail, operand
from graphmill.passes.state.layers import LAYERS, carried, is_layer, walked

MEASURES = ("Shape", "Size")
_STAND_IN = 24
"""For each dynamic size while axes are probed. At 1, a Reshape could not tell them apart."""


@dataclass
class _Probe(Trail):
    """Finds where an axis goes. It asks nothing of the other operands, and stops at a refusal."""

    layers: list[Node] = field(default_factory=list)
    refusal: PassRefused | None = None

    def require(self, node: Node, slot: int, place: Place) -> None:
        pass

    def follow(self, model: Graph) -> _Probe:
        rules = _rules_for(self.layers)
        for node in model.nodes():
            if is_layer(node) and any(
                self.places.get(operand(node, slot)) == Place(axis)
                for slot, axis in walked(node, "input").items()
            ):
                self.layers.append(node)
            try:
                step(self, node, rules)
            except PassRefused as refusal:
                self.refusal = self.refusal or refusal
        return self


def find_time(
    model: Graph, given: Mapping[str, int], states: Collection[str]
) -> tuple[dict[str, int], list[Node]]:
    """The time axis of each input that has one, unless these are given, and the layers on it."""
    fed = [port for port in model.input_ports if port.value.name not in states]
    with _fixed_sizes(model):
        probes = {
            (value.name, axis): _Probe(size, "time", {value: Place(axis)}).follow(model)
            for value in (port.value for port in fed)
            for axis, size in enumerate(value.shape or ())
            if size and (not given or given.get(value.name) == axis)
        }
        if not any(probe.layers for probe in probes.values()):
            raise _unreached(model, list(probes.values()))
    axes = dict(given)
    for (name, axis), probe in probes.items():
        if probe.layers and axes.setdefault(name, axis) != axis:
            problem = f'layers walk the axes {axes[name]} and {axis} of "{name}"'
            advice = f"choose with low-latency2:axes={{{name}: AXIS}}"
            raise PassRefused(probe.layers[0], f"{problem}; {advice}")
    layers = {layer for probe in probes.values() for layer in probe.layers}
    return axes if given else _with_namesakes(axes, fed), [n for n in model.nodes() if n in layers]


def resize_time(
    model: Graph, axes: Mapping[str, int], size: int | str, layers: list[Node], by: Author
) -> dict[str, int]:
    """Give the time axis this size, or refuse if steps mix. Returns the outputs' time axes."""
    rules = _rules_for(layers)
    inputs = {value: axes[value.name] for value in model.inputs if value.name in axes}
    counts = {(value.shape or ())[axis] for value, axis in inputs.items()}
    if any(isinstance(count, int) for count in counts):
        return free_axis(model, axes, size, by=by, what="time", rules=rules)
    # The model computes its shapes already. `free_axis` would follow the axis at size 1, where it
    # may take a batch of 1 for it.
    refuse_counting(model, counts, "time")
    trail = Trail(_STAND_IN, "time", {value: Place(axis) for value, axis in inputs.items()})
    with _fixed_sizes(model):
        for node in model.nodes():
            step(trail, node, rules)
    places = {value: place for value in model.outputs if (place := trail.places.get(value))}
    for value, place in places.items():
        if place.outer != 1:
            raise trail.mixes(value.producer, f'"{value.name}" interleaves them')

    def resized(port: Port, axis: int, new: int | str | None) -> Port:
        if port.declared is None or (dims := port.declared.dims) is None:
            return port
        dims = tuple(new if n == axis else old for n, old in enumerate(dims))
        return replace(port, declared=replace(port.declared, dims=dims))

    model.set_inputs(
        [resized(p, inputs[p.value], size) if p.value in inputs else p for p in model.input_ports]
    )
    model.set_outputs(
        [
            resized(port, at.axis, None if at.is_merged else size)
            if (at := places.get(port.value))
            else port
            for port in model.output_ports
        ]
    )
    infer_shapes(model)
    return {value.name: place.axis for value, place in places.items()}


def _rules_for(layers: Collection[Node]) -> dict[str, Rule]:
    """These layers walk the axis. Any others may only have it as their batch."""

    def rule(t: Trail, node: Node) -> None:
        if node not in layers:
            if node.op not in RULES:
                raise t.unproved(node, "it does not walk them one by one")
            RULES[node.op](t, node)
            return
        sequences, starts = walked(node, "input"), [state.first for state in carried(node)]
        others = [v for n, v in enumerate(node.inputs) if v and n not in (*sequences, *starts)]
        for value in [*others, *node.captures()]:
            if value in t.places:
                raise t.mixes(node, f'each step reads all of "{value.name}"')
        for slot, axis in sequences.items():
            t.require(node, slot, Place(axis))
        t.places |= {node.outputs[n]: Place(axis) for n, axis in walked(node, "output").items()}

    return {**RULES, **dict.fromkeys(LAYERS, rule)}


def require_causal(
    model: Graph, axes: Collection[str], states: Collection[str], layers: Collection[Node]
) -> None:
    """No step may read a state outside its layer, since that then depends on where calls end."""
    timed = {value for value in model.inputs if value.name in axes}
    held = {value for value in model.inputs if value.name in states}
    for node in model.nodes():
        if node.op in MEASURES:
            continue
        reads = node.reads()
        if node in layers:
            starts = [state.first for state in carried(node)]
            reads = [v for n, v in enumerate(node.inputs) if v and n not in starts]
            reads += node.captures()
        state = next((value for value in reads if value in held), None)
        has_steps = not timed.isdisjoint(reads)
        if state and has_steps:
            problem = (
                f'each step reads "{state.name}", which comes from a state at the end of a call'
            )
            raise PassRefused(node, f"{problem}, so the entries of the time axis would mix")
        for slot, value in enumerate(node.outputs):
            if state or (node in layers and slot not in walked(node, "output")):
                held.add(value)
            elif has_steps:
                timed.add(value)


def _with_namesakes(axes: dict[str, int], fed: list[Port]) -> dict[str, int]:
    """An input that passes the layers by has time where it names a size as theirs do."""
    dims = {port.value.name: declaration(port).dims or () for port in fed}
    names = {dims[name][axis] for name, axis in axes.items()} - {"", "?"}
    namesakes = {
        name: axis
        for name, sizes in dims.items()
        for axis, size in enumerate(sizes)
        if isinstance(size, str) and size in names
    }
    return namesakes | axes


def _unreached(model: Graph, probes: list[_Probe]) -> PassRefused:
    if layer := next(filter(is_layer, model.nodes()), None):
        slot, axis = next(iter(walked(layer, "input").items()))
        shape = operand(layer, slot).shape
        steps = shape[axis] if shape else None
        # The likeliest axis is the one whose size is nearest to the number of steps.
        if isinstance(steps, int):
            probes.sort(key=lambda p: abs(p.count - steps) if isinstance(p.count, int) else steps)
        nodes = model.nodes()
        earlier = nodes[: nodes.index(layer)]
        refusals = (p.refusal for p in probes if p.refusal and p.refusal.node in earlier)
        return next(refusals, PassRefused(layer, "no axis of an input is its time axis"))
    bodies = [*model.graphs(), *(f.body for f in model.header.functions.values())][1:]
    if layer := next((n for body in bodies for n in body.walk() if is_layer(n)), None):
        advice = "run common-optimizations first, or use make-stateful if its states are inputs"
        return PassRefused(layer, f"it lies inside control flow or a function; {advice}")
    if loop := next((node for node in model.nodes() if node.op == "Loop"), None):
        return PassRefused(loop, "its counter does not just pick each step of a sequence in turn")
    return PassRefused(None, "the model has no LSTM, GRU, RNN, Scan or Loop to convert")


@contextmanager
def _fixed_sizes(model: Graph) -> Iterator[None]:
    def fixed(port: Port) -> Port:
        if port.declared is None or port.declared.dims is None:
            return port
        dims = tuple(size if is_fixed(size) else _STAND_IN for size in port.declared.dims)
        return replace(port, declared=replace(port.declared, dims=dims))

    ports = model.input_ports
    model.set_inputs(map(fixed, ports))
    infer_shapes(model)
    try:
        yield
    finally:
        model.set_inputs(ports)
        infer_shapes(model)
