"""Sequences of known length, as operators on their tensors."""

from graphmill.ir import DType, Node, Value
from graphmill.passes import Decline, Match, Pattern, op, p, rule

_EDITS = ("SequenceInsert", "SequenceErase")
_STARTS = ("SequenceConstruct", "SequenceEmpty")
_MAX_PIECES = 1024


def _reader(sequence: Pattern) -> Pattern:
    return op["SequenceAt", "SequenceLength", "ConcatFromSequence"](sequence, ...)


@rule(_reader(op[_STARTS + _EDITS](...).named("last")), proves_shape=True)
def eliminate_sequence(m: Match, last: Node) -> Value | Decline:
    """SequenceAt, SequenceLength, ConcatFromSequence of listed tensors -> one, a count, Concat"""
    items = _items(last)
    if m.root.op == "SequenceLength":
        return m.const(len(items), like=DType.INT64)
    if m.root.op == "SequenceAt":
        return items[_position(m.root, len(items))]
    if not items:
        return Decline("the sequence is empty")
    axis = m.root.attrs.int("axis")
    if m.root.attrs.int("new_axis"):
        items = [m.op.Unsqueeze(item, axes=[axis]) for item in items]
    return m.op.Concat(*items, axis=axis)


@rule(_reader(op.SplitToSequence(p.x, p.lengths).named("split")), proves_shape=True)
def eliminate_sequence_split(
    m: Match, x: Value, lengths: Value | None, split: Node
) -> Value | Decline:
    """SequenceAt, SequenceLength, ConcatFromSequence of SplitToSequence(x) -> operators on x"""
    keepdims = split.attrs.int("keepdims")
    if not keepdims and lengths is not None and lengths.rank != 1:
        # The specification ignores keepdims beside any lengths, the runtime only beside a list.
        return Decline("keepdims is ambiguous")
    if not x.rank:
        return Decline("the rank is unknown")
    axis = split.attrs.int("axis") % x.rank
    squeezes = lengths is None and not keepdims
    if m.root.op == "ConcatFromSequence":
        return _rejoin(m, x, lengths, axis, squeezes)

    sizes = _sizes(x, lengths, axis)
    if m.root.op == "SequenceLength":
        return m.const(len(sizes), like=DType.INT64)
    index = _position(m.root, len(sizes))
    if squeezes:
        return m.op.Gather(x, m.const(index, like=DType.INT64), axis=axis)
    start = sum(sizes[:index])
    return m.op.Slice(x, starts=[start], ends=[start + sizes[index]], axes=[axis])


def _items(last: Node) -> list[Value]:
    """The tensors of the sequence that a node makes."""
    edits: list[Node] = []
    node: Node | None = last
    while node and node.op in _EDITS:
        if len(edits) == _MAX_PIECES:
            raise Decline("the sequence is too long")
        edits.append(node)
        node = node.operands[0].producer
    if node is None or node.op not in _STARTS or node.graph is not last.graph:
        raise Decline("the length is unknown")
    items = node.operands
    for edit in reversed(edits):
        if edit.op == "SequenceErase":
            del items[_position(edit, len(items))]
        else:
            items.insert(_position(edit, len(items)), edit.operands[1])
    return items


def _position(node: Node, length: int) -> int:
    """Where a node reads, erases or inserts, counted from the front. The default is the end."""
    last = length if node.op == "SequenceInsert" else length - 1
    given = node.ints("position", [last])
    if not given:
        raise Decline("the position is unknown")
    if not -length <= given[0] <= last:
        raise Decline("the position is out of range")
    return given[0] + length if given[0] < 0 else given[0]


def _sizes(x: Value, lengths: Value | None, axis: int) -> list[int]:
    """The size of each piece of a SplitToSequence along its axis."""
    given = (1,) if lengths is None else lengths.ints()
    if given and lengths is not None and lengths.rank == 1:
        return list(given)
    total = x.shape[axis] if x.shape else None
    if not given or given[0] < 1 or not isinstance(total, int):
        raise Decline("the length is unknown")
    if total > _MAX_PIECES * given[0]:
        raise Decline("the sequence is too long")
    return [min(given[0], total - start) for start in range(0, total, given[0])]


def _rejoin(m: Match, x: Value, lengths: Value | None, axis: int, squeezes: bool) -> Value:
    """ConcatFromSequence of the pieces of x, without a node for each piece."""
    rank, stacks = x.rank or 0, bool(m.root.attrs.int("new_axis"))
    target = m.root.attrs.int("axis")
    target += rank + stacks - squeezes if target < 0 else 0
    if stacks == squeezes and target == axis:
        return x
    if stacks and squeezes:
        others = [other for other in range(rank) if other != axis]
        return m.op.Transpose(x, perm=[*others[:target], axis, *others[target:]])

    if not (sizes := _sizes(x, lengths, axis)):
        raise Decline("the sequence is empty")
    if len(set(sizes)) > 1:  # The runtime lets that pass if the odd ones are empty.
        raise Decline("the pieces differ in size")
    if stacks:
        x, axis = m.op.Unsqueeze(x, axes=[target]), axis + (axis >= target)
    pieces = m.node_with_outputs(len(sizes), "Split", x, split=sizes, axis=axis).outputs
    if squeezes:
        return m.op.Squeeze(m.op.Concat(*pieces, axis=target + (target >= axis)), axes=[axis])
    return m.op.Concat(*pieces, axis=target)
