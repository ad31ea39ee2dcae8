"""Nodes that carry state along an axis: LSTM, GRU, RNN and Scan, and Loops that are Scans."""

from __future__ import annotations

from dataclasses import dataclass

from graphmill.ir import Const, Declared, Dim, Graph, Node, Port, Value
from graphmill.ir.editing import inherit, remove_dead
from graphmill.ir.graph import Author
from graphmill.ir.inference import infer_shapes
from graphmill.ir.inference.control_flow import goes_on
from graphmill.passes import PassRefused

LAYERS = ("GRU", "LSTM", "RNN", "Scan")
_LENGTHS = 4


@dataclass(frozen=True)
class Carried:
    """One state of a layer, by the slots of its first and its last value."""

    role: str
    first: int
    last: int


def is_layer(node: Node) -> bool:
    # Before opset 9 a Scan has a batch axis and lengths.
    return node.op in LAYERS and (node.op != "Scan" or node.opset >= 9)


def carried(node: Node) -> list[Carried]:
    if node.op == "Scan":
        count = len(node.inputs) - node.attrs.int("num_scan_inputs")
        return [Carried(f"state_{slot}", slot, slot) for slot in range(count)]
    return [Carried("hidden", 5, 1), Carried("cell", 6, 2)][: 2 if node.op == "LSTM" else 1]


def walked(node: Node, side: str) -> dict[int, int]:
    """The time axis of each slot that holds a sequence, on the side `input` or `output`."""
    values = node.inputs if side == "input" else node.outputs
    if node.op != "Scan":
        return {0: node.attrs.int("layout", 0)} if values else {}
    slots = range(len(carried(node)), len(values))
    axes = node.attrs.ints(f"scan_{side}_axes", [0] * len(slots))
    ranks = [(value.rank if value else None) or 0 for value in values]
    return {n: axis + ranks[n] * (axis < 0) for n, axis in zip(slots, axes, strict=True)}


def require_forward(node: Node) -> None:
    if node.op == "Scan":
        sides = (node.attrs.ints(f"scan_{side}_directions", []) for side in ("input", "output"))
        direction = "reverse" if any(map(any, sides)) else "forward"
    else:
        direction = node.attrs.string("direction")
    if direction != "forward":
        raise PassRefused(node, f"a {direction} {node.op} needs later steps, so it cannot stream")


def drop_lengths(node: Node) -> None:
    """Remove `sequence_lens` that say that each sequence is whole, and refuse any others."""
    if node.op == "Scan" or (lengths := node.input(_LENGTHS)) is None:
        return
    shape = node.operands[0].shape
    if shape is None or _fill(lengths) != shape[walked(node, "input")[0]]:
        raise PassRefused(node, "it has sequence_lens, which count from the start of each call")
    node.set_input(_LENGTHS, None)
    remove_dead([lengths.producer] if lengths.producer else [])


def _fill(value: Value) -> Dim | float | None:
    while not value.elements and (node := value.produced_by("Cast", "Expand", "Identity", "Tile")):
        value = node.operands[0]
    if isinstance(value, Const):
        return value.fill()
    sizes = set(value.elements or ())
    return sizes.pop() if len(sizes) == 1 else None


def scan_loops(model: Graph, by: Author) -> None:
    """Make a Scan of each Loop whose counter only picks each element of some tensors in turn."""
    for node in model.nodes():
        if node.op == "Loop" and node.opset >= 9 and (picks := _picks(node)):
            _to_scan(node, picks, by)
            infer_shapes(model)


def _picks(loop: Node) -> list[Node]:
    body, limit, condition = loop.attrs.graph("body"), loop.input(0), loop.input(1)
    counter, flag = body.inputs[:2]
    if not (limit and limit.elements and goes_on(body)) or counter.is_output or counter.rank:
        return []
    if condition is not None and condition.ints() != (1,):
        return []
    if flag in body.outputs[1:] or any(
        user.outputs != (body.outputs[0],) or user.output.uses for user in flag.users
    ):
        return []
    for user, slot in counter.uses:
        data = user.operands[0]
        if (user.op, slot, user.graph) != ("Gather", 1, body) or data.graph is body:
            return []
        if not data.shape or data.shape[user.attrs.int("axis")] != limit.elements[0]:
            return []
    return counter.users


def _to_scan(loop: Node, picks: list[Node], by: Author) -> None:
    graph, body = loop.graph, loop.attrs.graph("body")
    sequences = [pick.operands[0] for pick in picks]
    axes = [pick.attrs.int("axis") % (pick.operands[0].rank or 1) for pick in picks]
    items = [Value(body, graph.fresh_name("item"), pick.output.type) for pick in picks]
    flag = body.outputs[0].producer
    body.set_outputs(body.output_ports[1:])
    body.set_inputs([*body.input_ports[2:], *(Port(v, Declared(v.dtype)) for v in items)])
    for pick, item in zip(picks, items, strict=True):
        body.replace(pick, [item], by=by)
    remove_dead([flag] if flag and flag.graph is body else [])
    names = [graph.fresh_name(value.name or "unused") for value in loop.outputs]
    scan = Node(graph, "Scan", [*loop.inputs[2:], *sequences], outputs=names, name=loop.name)
    attrs = dict(loop.attrs.entries)
    loop.set_attrs({})
    scan.set_attrs(attrs)
    scan.set_attr("num_scan_inputs", len(sequences))
    scan.set_attr("scan_input_axes", axes)
    inherit(scan, [loop], by.name)
    graph.insert(scan, before=loop)
    graph.replace(loop, scan.outputs, by=by)
