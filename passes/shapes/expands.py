"""Expands and fills, whose work the broadcasting of their users can do."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphmill.ir import Const, Dim, Node, Shape, Value
from graphmill.ir.dims import static
from graphmill.ir.inference.elementwise import broadcast_shapes
from graphmill.ir.inference.registry import Impossible
from graphmill.ir.schemas import BROADCASTING_OPS
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.folding.pieces import ELEMENTWISE_OPS
from graphmill.passes.shapes.uniform import VIEWS, fill_of

# PRelu broadcasts one way only, and Clip not at all.
_ELEMENTWISE = tuple(sorted((ELEMENTWISE_OPS | BROADCASTING_OPS) - {"PRelu", "Clip", "CastLike"}))
_NEUTRAL = {"Add": 0, "Or": 0, "Mul": 1, "And": 1}

_Shrink: TypeAlias = Callable[[Value], Value]
"""Gives the small value that broadcasts to a given one, or else that one itself."""


def _reads(test: Callable[[Value], object]) -> Callable[[Value], bool]:
    return lambda value: value.producer is not None and any(map(test, value.producer.operands))


def _expanded(value: Value) -> Value | None:
    """The x of Expand(x), or of a Tile that repeats only axes of size 1."""
    if (node := value.produced_by("Expand", "Tile")) is None:
        return None
    x = node.operands[0]
    if node.op == "Expand":
        return x
    if x.shape is None or value.shape is None:
        return None
    return (
        x if all(old in (1, new) for old, new in zip(x.shape, value.shape, strict=True)) else None
    )


@rule(op[_ELEMENTWISE](...).where(_reads(fill_of)), proves_shape=True)
def uniform_values(m: Match) -> Value | Decline:
    """f(fill, y) -> f(scalar, y) if y supplies the shape, and f(fill, c) -> one fill

    Integers also count as a fill where that follows from Ranges, as in Range(0, n, 1) >= 0.
    """

    def shrink(value: Value) -> Value:
        return value if (fill := fill_of(value)) is None else m.const(fill)

    return _compute_small(m, shrink)


@rule(op[tuple(_NEUTRAL)](p.x, p.fill.where(lambda value: fill_of(value) is not None)))
def uniform_values_neutral(m: Match, x: Value, fill: Value) -> Value | Decline:
    """x + zeros, x * ones, And(x, trues), Or(x, falses) -> Expand(x) to the shape of the fill"""
    scalar = fill_of(fill)
    if scalar is None or scalar.array().item() != _NEUTRAL[m.root.op]:
        return Decline("the fill is not neutral")
    source = fill.producer
    if source is None or fill.only_user is not m.root:
        return Decline("the expanded value has to stay")
    # The Shape of an elementwise node moves on to its operand, and the node dies.
    if source.op in ELEMENTWISE_OPS and any(v.shape == fill.shape for v in source.operands):
        return m.op.Expand(x, m.op.Shape(fill))
    if source.op == "ConstantOfShape" or (source.op == "Expand" and source.operands[0].rank == 0):
        return m.op.Expand(x, source.operands[-1])
    return Decline("no value holds the shape")


@rule(op[VIEWS](p.x.where(lambda x: fill_of(x) is not None), ...), proves_shape=True)
def uniform_values_view(m: Match, x: Value) -> Value | Decline:
    """A view, Transpose or Slice of a fill -> a fill, where its shape is at hand"""
    shape, target = m.root.output.shape, m.root.input("shape")
    fill = fill_of(x)
    if shape is None or fill is None:
        return Decline("rank is unknown")
    if (sizes := static(shape)) is not None:
        return m.op.Expand(m.const(fill), sizes)
    if target is None or target.elements != shape:
        return Decline("no value holds the shape")
    return m.op.Expand(m.const(fill), target)


@rule(op[_ELEMENTWISE](...).where(_reads(_expanded)), proves_shape=True)
def expand_elementwise(m: Match) -> Value | Decline:
    """f(Expand(x), y) -> f(x, y) if y supplies the shape, and f(Expand(x), c) -> Expand(f(x, c))

    A Tile of axes of size 1 counts as an Expand.
    """
    return _compute_small(m, lambda value: _expanded(value) or value)


def _compute_small(m: Match, shrink: _Shrink) -> Value | Decline:
    node, operands = m.root, m.root.operands
    if (shape := node.output.shape) is None:
        return Decline("rank is unknown")
    small = [shrink(value) for value in operands]
    chosen = list(operands)
    # Later nodes may have taught inference more of the result than its operands tell.
    shapes = shape, _broadcast(*(operand.shape for operand in operands)) or shape
    for slot, value in enumerate(small):
        trial = [*chosen[:slot], value, *chosen[slot + 1 :]]
        if _broadcast(*(operand.shape for operand in trial)) in shapes:
            chosen = trial
    if chosen != small:
        outcome = _expand_afterwards(m, small)
        if isinstance(outcome, Value) or chosen == operands:
            return outcome
    return m.node(node.op, *chosen, **node.attrs).output


def _expand_afterwards(m: Match, small: list[Value]) -> Value | Decline:
    """Only beside constants: after a large operand, the Expand would be one more copy."""
    node = m.root
    large = [value for value in node.operands if not isinstance(value, Const)]
    if any(value in small for value in large) or not _spares_work(node, large[0]):
        return Decline("no other operand supplies the shape")
    source = large[0].produced_by("Expand", "ConstantOfShape")
    if source is None or any(value.only_user is not node for value in large):
        return Decline("the expanded value has to stay")
    shrunk = small[node.operands.index(large[0])]
    if source.op == "Expand" and source.operands[0].shape != shrunk.shape:
        return Decline("no value holds the shape")
    # The target gives the first operand, and so the result, all of its shape.
    return m.op.Expand(m.node(node.op, *small, **node.attrs).output, source.operands[-1])


def _spares_work(node: Node, expanded: Value) -> bool:
    """An integer division may fail on a small value although its expansion is empty."""
    divides = node.op in ("Div", "Mod") and not expanded.dtype.is_float
    return expanded.shape == node.output.shape and not divides


@rule(op.Expand(op["Expand", "ConstantOfShape"](...).named("inner"), p.target))
def merge_expands(m: Match, inner: Node, target: Value) -> Value | Decline:
    """Expand(Expand(x, s), t) -> Expand(x, t), or to a constant that is s and t broadcast"""
    fill = fill_of(inner.output) if inner.op == "ConstantOfShape" else None
    if inner.op == "ConstantOfShape" and fill is None:
        return Decline("the expanded value has to stay")
    x = inner.operands[0] if fill is None else m.const(fill)
    if (shape := m.root.output.shape) is None:
        return Decline("rank is unknown")
    if _broadcast(x.shape, _sizes(target)) == shape:
        return m.op.Expand(x, target)
    if (sizes := expansion(x.shape, shape)) is None:
        return Decline("each target gives a dynamic size")
    return m.op.Expand(x, sizes)


def expansion(source: Shape | None, shape: Shape) -> tuple[int, ...] | None:
    """A constant target that expands the source to the shape. A 1 in it keeps a size."""
    if source is None:
        return None
    sizes = (1,) * (len(shape) - len(source)) + source
    return static(1 if new == old else new for new, old in zip(shape, sizes, strict=True))


def _sizes(target: Value) -> Shape | None:
    known: list[Dim] = [size for size in target.elements or () if size is not None]
    return tuple(known) if (len(known),) == target.shape else None


def _broadcast(*shapes: Shape | None) -> Shape | None:
    try:
        return broadcast_shapes(*shapes)
    except Impossible:
        return None
