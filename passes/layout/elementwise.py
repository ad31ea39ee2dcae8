"""Elementwise nodes between views, which work in the outer shape just as well."""

from __future__ import annotations

from graphmill.ir import Const, Node, Shape, Value
from graphmill.ir.dims import product, static
from graphmill.ir.schemas import BROADCASTING_OPS, UNARY_OPS, VIEW_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.views import VIEW, view, view_like

_ELEMENTWISE = BROADCASTING_OPS | UNARY_OPS
_MOST_NODES = 24


@rule(
    VIEW(op[tuple(sorted(_ELEMENTWISE))](p.x, ...).named("last").single_use(), ...),
    proves_shape=True,
)
def views_around_elementwise(m: Match, last: Node) -> Value | Decline:
    """View(f(View(x))) -> f(x), or f(View(x)), for any elementwise nodes f"""
    inner, outer = last.output.shape, m.root.output.shape
    if inner is None or outer is None:
        return Decline("rank is unknown")
    nodes = _nodes_behind(last)
    made = {node.output for node in nodes}
    leaves = {v: None for node in nodes for v in _data(node) if v not in made}
    views = {v for v in leaves if v.produced_by(*VIEW_OPS) and _serves_only(v, nodes)}
    if not views:
        return Decline("no view would go")
    new = {leaf: _in_outer_shape(m, leaf, inner, outer) for leaf in leaves}
    if len(m.staged) > len(views - set(new.values())):
        return Decline("no view would go")
    for node in reversed(nodes):
        data = [new[value] for value in _data(node)]
        new[node.output] = m.node(node.op, *data, *node.inputs[len(data) :], **node.attrs).output
    m.nodes += nodes
    return new[last.output]


def _data(node: Node) -> list[Value]:
    return node.operands if node.op in BROADCASTING_OPS else node.operands[:1]


def _serves_only(value: Value, nodes: dict[Node, None]) -> bool:
    return not value.is_output and all(user in nodes for user, _ in value.uses)


def _nodes_behind(last: Node) -> dict[Node, None]:
    """The elementwise nodes of this one's shape that nothing else needs, each after its users."""
    nodes, pending = {last: None}, [last]
    while pending and len(nodes) < _MOST_NODES:
        for value in _data(pending.pop()):
            node = value.producer
            if node is None or node in nodes or node.op not in _ELEMENTWISE:
                continue
            is_alike = node.graph is last.graph and value.shape == last.output.shape
            if is_alike and _serves_only(value, nodes):
                nodes[node] = None
                pending.append(node)
    return nodes


def _in_outer_shape(m: Match, value: Value, inner: Shape, outer: Shape) -> Value:
    shape = _operand_shape(value.shape, inner, outer)
    if isinstance(value, Const) and (sizes := static(shape)) is not None:
        return value if sizes == value.shape else m.const(value.tensor.reshaped(sizes), like=value)
    if source := value.produced_by(*VIEW_OPS):
        if shape == value.shape:
            return value
        value = source.operands[0]
    elif shape != value.shape and value.produced_by("DequantizeLinear"):
        raise Decline("an operand is dequantized")
    return view_like(m, value, m.root) if shape == outer else view(m, value, shape)


def _operand_shape(shape: Shape | None, inner: Shape, outer: Shape) -> Shape:
    """The shape that broadcasts to the outer one as this one does to the inner."""
    if shape is None:
        raise Decline("rank is unknown")
    if shape == inner:
        return outer
    padded = (1,) * (len(inner) - len(shape)) + shape
    long = [axis for axis, dim in enumerate(padded) if dim != 1]
    if not long:
        return shape if len(shape) <= len(outer) else ()
    start, stop = long[0], long[-1] + 1
    if padded[start:stop] == inner[start:stop]:
        before, size, after = map(product, (inner[:start], inner[start:stop], inner[stop:]))
        for first in reversed(range(len(outer))):
            for end in range(first + 1, len(outer) + 1) if product(outer[:first]) == before else ():
                if (product(outer[first:end]), product(outer[end:])) == (size, after):
                    return (*outer[first:end], *(1,) * (len(outer) - end))
    raise Decline("an operand would broadcast differently")
