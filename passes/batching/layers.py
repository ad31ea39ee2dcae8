"""Following an axis through the operators that compute."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graphmill.ir import Node, Value
from graphmill.passes.batching.trail import Editor, Place, Trail, operand


def elementwise(t: Trail, node: Node) -> None:
    slots = [slot for slot, value in enumerate(node.inputs) if value is not None]
    if len(slots) == 1:
        t.give(node, t.only(node))
        return
    out = t.shape(node, node.output)
    places = [
        place.at(place.axis + len(out) - len(t.shape(node, value)))
        for value in node.operands
        if (place := t.places.get(value))
    ]
    full = [place for place in places if out[place.axis] == place.outer * t.count * place.inner]
    if not full:
        raise t.mixes(node, "they are broadcast against an operand whose rows may differ")
    _broadcast(t, node, slots, full[0], len(out))
    t.give(node, full[0])


def _broadcast(t: Trail, node: Node, slots: Iterable[int], place: Place, rank: int) -> None:
    """Make these operands fit a result of this rank that has the entries in this place."""
    for slot in slots:
        value = operand(node, slot)
        shape = t.shape(node, value)
        axis = place.axis - rank + len(shape)
        if value not in t.places and (axis < 0 or shape[axis] == 1):
            continue
        if axis >= 0 and shape[axis] == place.outer * t.count * place.inner:
            t.require(node, slot, place.at(axis))
        else:
            _stretch(t, node, slot, place, rank)


def _stretch(t: Trail, node: Node, slot: int, place: Place, rank: int) -> None:
    """Spell out a broadcast along the axis, as of one mask to the heads of its entry."""
    value = operand(node, slot)
    if t.count != 1 or value not in t.places:
        raise t.unproved(node, f'"{value.name}" is broadcast along them')
    shape = t.fixed(node, t.shape(node, value))
    shape = (1,) * (rank - len(shape)) + shape
    outer, inner = t.fixed(node, [place.outer, place.inner])
    head, tail = shape[: place.axis], shape[place.axis + 1 :]
    own = place.axis - rank + len(t.shape(node, value))
    move = t.move(node, value, Place(max(own, 0)))

    def change(e: Editor, x: Value) -> Value:
        x = e.op.Reshape(move(e, x), [*head, 1, -1, 1, *tail])
        x = e.op.Expand(x, [outer, 1, inner, *[1] * len(tail)])
        return e.op.Reshape(x, [*head, -1, *tail])

    t.edit(node, slot, change)


def _leading(t: Trail, node: Node, slot: int, axis: int = 0) -> Place:
    """Have an operand carry the entries on the axis that its operator takes for the batch."""
    value = operand(node, slot)
    place = t.places[value]
    if place == Place(axis):
        t.anchors.add(node.op)
    if place.axis == axis:
        return place
    shape = t.shape(node, value)
    if not place.is_merged and shape[axis] != 1:
        raise t.mixes(node, f"{node.op} works along axis {place.axis}")
    place = t.whole(node, value, axis)
    t.require(node, slot, place)
    return place


def images(t: Trail, node: Node) -> None:
    t.only(node)
    if node.op == "BatchNormalization" and (node.attrs.int("training_mode", 0) or node.outputs[1:]):
        raise t.mixes(node, "it takes statistics over them")
    if any(value.is_used for value in node.outputs[1:]):
        raise t.mixes(node, "its indices count through them")
    t.give(node, _leading(t, node, 0))


def _apart_from(t: Trail, node: Node, axes: Iterable[int]) -> Place:
    place, rank = t.only(node), len(t.shape(node, operand(node, 0)))
    if place.axis in [axis % rank for axis in axes]:
        raise t.mixes(node, f"{node.op} works along axis {place.axis}")
    return place


def along_axis(t: Trail, node: Node) -> None:
    t.give(node, _apart_from(t, node, t.ints(node, "axis", [-1])))


def from_axis(t: Trail, node: Node) -> None:
    """Normalizations over all axes from one on, as Softmax was before opset 13."""
    if node.op.lower().endswith("max") and node.opset >= 13:
        along_axis(t, node)
        return
    rank = len(t.shape(node, operand(node, 0)))
    place = _apart_from(t, node, range(node.attrs.int("axis") % rank, rank))
    _broadcast(t, node, [n for n, value in enumerate(node.inputs) if n and value], place, rank)
    t.give(node, place)


def matrices(t: Trail, node: Node) -> None:
    t.give(node, _apart_from(t, node, [-2, -1]))


def quantization(t: Trail, node: Node) -> None:
    scale = t.shape(node, operand(node, 1))
    if node.attrs.int("block_size", 0):
        raise t.unproved(node, "it has a scale for each block")
    t.give(node, _apart_from(t, node, [] if scale in ((), (1,)) else [node.attrs.int("axis")]))


def reduction(t: Trail, node: Node) -> None:
    rank = len(t.shape(node, operand(node, 0)))
    axes: Sequence[int] = t.ints(node, "axis" if node.op.startswith("Arg") else "axes")
    if not axes and not node.attrs.int("noop_with_empty_axes", 0):
        axes = range(rank)
    place = _apart_from(t, node, axes)
    gone = 0 if node.attrs.int("keepdims") else sum(axis % rank < place.axis for axis in axes)
    t.give(node, place.at(place.axis - gone))


def pad(t: Trail, node: Node) -> None:
    pads = t.ints(node, "pads")
    axes = t.ints(node, "axes", range(len(pads) // 2))
    t.give(node, _apart_from(t, node, [a for a, size in zip(axes * 2, pads, strict=True) if size]))


def tile(t: Trail, node: Node) -> None:
    place, repeats = t.only(node), operand(node, 1).elements
    if repeats is None or repeats[place.axis] != 1:
        raise t.mixes(node, "Tile may repeat them")
    t.give(node, place)


def resize(t: Trail, node: Node) -> None:
    place, shape = t.only(node), t.shape(node, operand(node, 0))
    t.give(node, place)
    axes = [axis % len(shape) for axis in t.ints(node, "axes", range(len(shape)))]
    if place.axis not in axes:
        return
    if node.attrs.string("coordinate_transformation_mode", "").startswith("tf_"):
        raise t.unproved(node, "its coordinates may shift along them")
    at, sizes = axes.index(place.axis), node.input("sizes")
    if sizes is None:
        if (scales := node.floats("scales")) is None or scales[at] != 1:
            raise t.mixes(node, f"{node.op} may scale along them")
        return
    stretches = node.attrs.string("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not stretches or sizes.elements is None or sizes.elements[at] != shape[place.axis]:
        raise t.mixes(node, "Resize may scale along them")
    mask = (np.arange(len(axes)) == at).astype(int)

    def change(e: Editor, given: Value) -> Value:
        size = e.op.Gather(e.op.Shape(operand(node, 0)), [place.axis])
        return e.op.Add(e.op.Mul(given, (1 - mask).tolist()), e.op.Mul(size, mask.tolist()))

    t.edit(node, 3, change)


def matmul(t: Trail, node: Node) -> None:
    slots = (0, 3) if node.op == "QLinearMatMul" else (0, 1)
    for slot, value in enumerate(node.inputs):
        if value and slot not in slots and (value in t.places or t.shape(node, value)[1:]):
            raise t.unproved(node, f"its input {slot} may differ between them")
        if value and slot in (1, 2) and slot not in slots and value.shape not in ((), (1,)):
            raise t.unproved(node, "it has a scale or zero point for each row")
    a, b = (operand(node, slot) for slot in slots)
    left, right, rank = (len(t.shape(node, value)) for value in (a, b, node.output))
    in_a, in_b = t.places.get(a), t.places.get(b)
    if in_a == Place(0) and left > 1:
        t.anchors.add("MatMul")
    if (in_a and in_a.axis == left - 1) or (in_b and in_b.axis == max(right - 2, 0)):
        raise t.mixes(node, "the product sums over them")
    if in_a and not in_b and (in_a.axis == left - 2 or right <= 2):
        t.give(node, in_a.at(in_a.axis + max(right - left, 0)))
        return
    if min(left, right) < 2:
        raise t.unproved(node, "it multiplies by a vector")
    if in_b and not in_a and in_b.axis == right - 1:
        t.give(node, in_b.at(rank - 1))
        return
    found = [p.at(p.axis + rank - n) for p, n in ((in_a, left), (in_b, right)) if p]
    out = t.shape(node, node.output)
    stacked = [p for p in found if p.axis < rank - 2 and out[p.axis] == p.outer * t.count * p.inner]
    if not stacked and (rank < 3 or not all(place.is_merged for place in found)):
        raise t.mixes(node, "the product pairs each with every other")
    place = stacked[0] if stacked else t.whole(node, node.output, 0)
    _broadcast(t, node, slots, place, rank)
    t.give(node, place)


def gemm(t: Trail, node: Node) -> None:
    a, b = (t.places.get(operand(node, slot)) for slot in (0, 1))
    if a and not b and a.axis == node.attrs.int("transA"):
        place = a.at(0)
    elif b and not a and b.axis != node.attrs.int("transB"):
        place = b.at(1)
    else:
        raise t.mixes(node, "Gemm sums over them, or pairs each with every other")
    if a == Place(0):
        t.anchors.add("MatMul")
    _broadcast(t, node, [2] if node.input(2) else [], place, 2)
    t.give(node, place)


def einsum(t: Trail, node: Node) -> None:
    given, arrow, result = node.attrs.string("equation").replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow or "." in given:
        raise t.unproved(node, "its equation leaves axes unnamed")
    pairs = zip(terms, node.operands, strict=True)
    term, place = next((term, t.places[value]) for term, value in pairs if value in t.places)
    letter = term[place.axis]
    if letter not in result or any(term.count(letter) > 1 for term in terms):
        raise t.mixes(node, "Einsum sums over them")
    for slot, term in enumerate(terms):
        if letter in term:
            t.require(node, slot, place.at(term.index(letter)))
        elif node.inputs[slot] in t.places:
            raise t.mixes(node, "Einsum pairs each with every other")
    t.give(node, place.at(result.index(letter)))


def attention(t: Trail, node: Node) -> None:
    """Also RotaryEmbedding, whose caches are tables if it has positions to look up."""
    shared = (1, 2) if node.op == "RotaryEmbedding" and node.input(3) else ()
    first = next(slot for slot, value in enumerate(node.inputs) if value in t.places)
    found = t.places[operand(node, first)]
    place = found if found.axis == 0 and first == 0 else t.whole(node, operand(node, 0), 0)
    if found.axis != 0 and not found.is_merged and t.shape(node, operand(node, first))[0] != 1:
        raise t.mixes(node, f"{node.op} works along axis {found.axis}")
    for slot, value in enumerate(node.inputs):
        if slot in shared and value in t.places:
            raise t.unproved(node, "its tables differ between them")
        if value is None or slot in shared:
            continue
        if node.op == "Attention" and slot == 3:
            _broadcast(t, node, [slot], place, 4)
        else:
            t.require(node, slot, place)
    t.give(node, place)


def recurrent(t: Trail, node: Node) -> None:
    axis = 1 - node.attrs.int("layout", 0)
    axes = {0: axis, 4: 0, 5: axis, 6: axis}
    if any(value in t.places for slot, value in enumerate(node.inputs) if slot not in axes):
        raise t.unproved(node, "its weights differ between them")
    slots = [slot for slot in axes if node.input(slot)]
    found = {n: _leading(t, node, n, axes[n]) for n in slots if node.inputs[n] in t.places}
    place = next(iter(found.values()))
    for slot in slots:
        if slot not in found:
            t.require(node, slot, place.at(axes[slot]))
        elif found[slot].at(0) != place.at(0):
            raise t.unproved(node, "its inputs hold them in different orders")
    t.give(node, place.at(axis))
    t.places[node.output] = place.at(2 * axis)
