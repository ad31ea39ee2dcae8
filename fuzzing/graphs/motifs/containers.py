"""Sequences and optionals whose content is known."""

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.values import ANY, Value, onnx_type


def _position(g: Builder, sequence: Value) -> int:
    length = min(map(len, sequence.samples))
    return g.integer(-length, length - 1)


def _read(g: Builder, sequence: Value, rank: int) -> Value:
    stacks = g.pick(0, 1)
    axis = g.integer(-rank - stacks, max(rank + stacks - 1, -rank))
    return g.pick(
        lambda: g.SequenceAt(sequence, _position(g, sequence)),
        lambda: g.ConcatFromSequence(sequence, axis=axis, new_axis=stacks),
        lambda: g.SequenceLength(sequence),
    )()


@motif(since=11)
def listed(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 4))

    def item() -> Value:
        return g.value(x.dtype, shape=[g.near(dim, None) for dim in x.shape])

    if g.chance(0.3):
        sequence = g.SequenceInsert(g.SequenceEmpty(dtype=onnx_type(x.dtype)), x)
    else:
        sequence = g.SequenceConstruct(x, *(item() for _ in range(g.integer(0, 2))))
    for _ in range(g.integer(0, 2)):
        position = g.pick(None, _position(g, sequence))
        if g.chance(0.3):
            sequence = g.SequenceErase(sequence, position)
        else:
            sequence = g.SequenceInsert(sequence, item(), position)
    return _read(g, sequence, x.rank)


@motif(since=11, weight=2)
def pieces(g: Builder) -> Value:
    x = g.value(("float32", "float32", "float16", "int64", "object"), rank=range(1, 4))
    axis, keepdims = g.axis(x), g.pick(None, 0)
    first = g.integer(0, x.size(axis))
    lengths = g.pick(None, None, 1, 2, [first, x.size(axis) - first])
    sequence = g.SplitToSequence(x, lengths, axis=axis, keepdims=keepdims)
    return _read(g, sequence, x.rank - (lengths is None and keepdims == 0))


@motif(since=15)
def optional(g: Builder) -> Value:
    x = g.value(ANY)
    content = g.SequenceConstruct(x) if g.chance(0.2) else x
    wrapped = content if g.opset >= 18 and g.chance(0.3) else g.Optional(content)
    return g.node(g.pick("OptionalGetElement", "OptionalHasElement"), wrapped)
