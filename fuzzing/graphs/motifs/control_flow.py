"""Bodies and local functions. Any other motif may stand in them, and read outer values."""

import numpy as np
from onnx import helper, numpy_helper

from fuzzing.graphs.builder import FIXED, Builder, Scope
from fuzzing.graphs.evaluation import names_read
from fuzzing.graphs.motifs import draw_motif, motif
from fuzzing.graphs.values import ANY, FLOATS, Misfit, Value


def anything(g: Builder) -> Value:
    if g.depth > 2:
        raise Misfit("nested too deeply")
    result = draw_motif(g, *g.pick(("general",), ()))(g)
    if not isinstance(result, Value) or result.containers:
        raise Misfit("the inner motif gives no tensor")
    return result


def own(g: Builder, body: Scope, value: Value) -> Value:
    """A body cannot return an outer value as it is."""
    return value if any(value.name in node.output for node in body.nodes) else g.Identity(value)


def condition(g: Builder) -> Value:
    """Constant, an input, or following from a size."""
    kind = g.pick("constant", "input", "size")
    if kind == "constant":
        return g.const(g.pick(True, False, [True]))
    if kind == "input":
        return g.input_of(np.array(True), np.array(False))
    x = g.value(ANY, rank=range(1, 5))
    size = g.Gather(g.Shape(x), g.integer(0, x.rank - 1))
    return g.node(g.pick("Equal", "Greater", "Less"), size, g.integer(0, 3))


def next_state(g: Builder, state: Value) -> Value:
    step = g.pick(g.Identity, g.Relu, g.Neg, lambda x: x * 0.5 + g.value(x.dtype, shape=x.shape))
    if (result := step(state)).shape != state.shape:
        raise Misfit("a state changes its shape")
    return result


@motif(weight=4)
def branches(g: Builder) -> Value:
    flag, x = condition(g), g.value()
    with g.body() as first:
        result = own(g, first, anything(g))
        one = first.graph([], [result, next_state(g, x)], shapes=g.chance())
    with g.body() as second:
        other = g.Identity(g.value(result.dtype, shape=g.near(result.shape, [None] * result.rank)))
        two = second.graph([], [other, next_state(g, x)], shapes=g.chance())
    one, two = g.shuffled([one, two])
    return g.read_some(g.If(flag, then_branch=one, else_branch=two, outputs=2))


@motif(weight=4)
def loop(g: Builder) -> Value:
    starts = [g.value() for _ in range(g.integer(1, 2))]
    trips = g.pick(1, 2, 3, 0, 2, 3, 5, None)
    trips = g.input_of(np.array(2), np.array(1)) if trips is None else trips
    flag = g.pick(True, None, True, None, False)
    flag = g.input_of(np.array(True), np.array(True)) if g.chance(0.1) else flag
    with g.body() as body:
        index, going = g.parameter(*[np.array(0)] * 2), g.parameter(*[np.array(True)] * 2)
        states = [g.parameter(*start.samples) for start in starts]
        goes_on = g.near(g.Identity, lambda _: g.Less(index, 1), g.Not)(going)
        updated = [next_state(g, state) for state in states]
        if starts[0].shape == starts[-1].shape and g.chance(0.3):
            updated.reverse()
        scans = [own(g, body, g.pick(anything, lambda _: index)(g)) for _ in range(g.integer(0, 2))]
    if goes_on.shape:
        raise Misfit("the condition is no scalar")
    # Without an iteration, the shape of a scan output is whatever the runtime happens to infer.
    is_idle = flag is False or trips == 0
    if is_idle and any(isinstance(dim, str) for value in scans for dim in value.shape):
        raise Misfit("the shape of an empty scan output is open")
    outputs = [goes_on, *updated, *scans]
    graph = body.graph([index, going, *states], outputs, shapes=is_idle or g.chance())
    graph.input[0].CopyFrom(index.info([]))
    graph.input[1].CopyFrom(going.info([]))
    return g.read_some(g.Loop(trips, flag, *starts, body=graph, outputs=len(starts + scans)))


@motif(since=9, weight=3)
def scan(g: Builder) -> Value:
    sequence = g.value(FLOATS, shape=g.pick([FIXED, None], [None, FIXED, None], [FIXED]))
    axis = g.integer(0, sequence.rank - 1)
    if not sequence.size(axis):
        raise Misfit("the runtime cannot scan nothing")
    start = g.value()
    with g.body() as body:
        state = g.parameter(*start.samples)
        item = g.parameter(*(sample.take(0, axis) for sample in sequence.samples))
        scanned = own(g, body, anything(g) if g.chance() else next_state(g, item))
        graph = body.graph([state, item], [next_state(g, state), scanned], shapes=g.chance())
    settings = {
        "scan_input_axes": [axis],
        "scan_input_directions": g.pick(None, [1]),
        "scan_output_axes": g.pick(None, [g.integer(0, scanned.rank)]),
        "scan_output_directions": g.pick(None, [1]),
    }
    return g.read_some(
        g.Scan(start, sequence, body=graph, num_scan_inputs=1, outputs=2, **settings)
    )


@motif(since=9, weight=3)
def function(g: Builder) -> Value:
    """One of its attributes may come from the call, or from its default."""
    with g.body() as body:
        result = own(g, body, anything(g))
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in body.initializers]
    reads = [g.by_name[name] for name in dict.fromkeys(names_read(constants + body.nodes))]
    arguments = [value for value in reads if not value.is_constant or g.chance(0.3)]
    for value in (value for value in reads if value not in arguments):
        tensor = numpy_helper.from_array(value.samples[0])
        constants.append(helper.make_node("Constant", [], [value.name], value=tensor))

    passed, defaults = {}, []
    plain = [a for node in body.nodes for a in node.attribute if a.type in (a.INT, a.FLOAT)]
    if plain and g.chance():
        attribute = g.pick(*plain)
        setting = helper.get_attribute_value(attribute)
        attribute.CopyFrom(helper.make_attribute_ref(attribute.name, attribute.type))
        attribute.ref_attr_name = "setting"
        if g.chance():
            defaults = [helper.make_attribute("setting", setting)]
        else:
            passed = {"setting": setting}
    name, imports = f"F{len(g.functions)}", g.empty_model().opset_import
    ports = [value.name for value in arguments], [result.name]
    g.functions.append(
        helper.make_function(
            "local", name, *ports, constants + body.nodes, imports, list(passed), defaults
        )
    )
    if g.chance(0.3):
        g.node(name, *arguments, domain="local", **passed)
    return g.node(name, *arguments, domain="local", **passed)
