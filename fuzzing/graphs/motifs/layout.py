"""Views, Transposes and permutations of channels or pixels, and the weights that absorb them."""

from collections.abc import Sequence
from itertools import product
from math import prod

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.general import partner
from fuzzing.graphs.values import ANY, FLOATS, NUMBERS, Dim, Value

END = 2**63 - 1


def reshaped(g: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """A dynamic size is copied, left to -1, or read from x, as exporters variously do."""
    target = [
        dim if isinstance(dim, int) else 0 if x.shape[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(shape)
    ]
    if target.count(-1) > 1 or (min(target, default=1) < 1 and g.chance(0.3)):
        # Inference assumes that a computed 0 copies no other size, as docs/shapes.md says.
        allowzero = 1 if any(0 in g.sizes_of(dim) for dim in shape) else None
        computed = g.Concat(*(_size(g, x, dim) for dim in shape), axis=0)
        return g.Reshape(x, computed, allowzero=allowzero)
    if target and -1 not in target and g.chance(0.3):
        target[g.integer(0, len(target) - 1)] = -1
    return g.Reshape(x, target, allowzero=g.near(None, 1) if g.opset >= 14 else None)


def _size(g: Builder, x: Value, dim: Dim) -> Value:
    if isinstance(dim, int):
        return g.const([dim], "int64")
    for axis, own in enumerate(x.shape):
        ratios = {a / (b or 1) for a, b in zip(g.sizes_of(dim), g.sizes_of(own), strict=True) if a}
        if len(ratios) < 2 and isinstance(own, str):
            size, ratio = g.Gather(g.Shape(x), [axis]), max(ratios, default=1)
            return size if ratio == 1 else size * int(ratio) if ratio > 1 else size / int(1 / ratio)
    return g.const([-1], "int64")


def times(g: Builder, *dims: Dim) -> Dim:
    return g.dim_of(tuple(map(prod, zip(*map(g.sizes_of, (1, *dims)), strict=True))))


def view(g: Builder, x: Value) -> Value:
    """Any operator that leaves the elements in their order."""
    kind = g.pick("join", "part", "Unsqueeze", "Squeeze", "Flatten", "turn")
    axis, shape = g.integer(0, x.rank), x.shape
    ones = [axis for axis, dim in enumerate(shape) if dim == 1]
    if kind == "Squeeze" and ones:
        return g.Squeeze(x, axes=g.near([a - g.pick(0, x.rank) for a in g.some(ones)], None))
    if kind in ("Squeeze", "Unsqueeze"):
        return g.Unsqueeze(x, axes=[axis - g.pick(0, x.rank + 1)])
    if kind == "Flatten":
        return g.Flatten(x, axis=axis)
    if kind == "part" and (even := [a for a, dim in enumerate(shape) if dim in (4, 6, 8, 12)]):
        axis = g.pick(*even)
        return reshaped(
            g, x, [*shape[:axis], *g.shuffled([2, x.size(axis) // 2]), *shape[axis + 1 :]]
        )
    if kind == "turn":
        return reshaped(g, x, g.shuffled(shape))
    return reshaped(g, x, [*shape[:axis], times(g, *shape[axis : axis + 2]), *shape[axis + 2 :]])


def transposed(g: Builder, x: Value, perm: Sequence[int] | None = None) -> Value:
    """By `perm` and now and then by another, or by any."""
    other = g.shuffled(range(x.rank))
    return g.Transpose(x, perm=g.near(perm or other, other, None) or None)


def convolved(g: Builder, x: Value) -> Value:
    group, kernel = g.near(1, x.size(1) or 1), g.pick(1, 1, 3)
    w = g.weights(x, [2 * group, x.size(1) // group, *[kernel] * (x.rank - 2)])
    bias = g.weights(x, [2 * group]) if g.chance() else None
    return g.Conv(x, w, bias, group=group, pads=[kernel // 2] * 2 * (x.rank - 2))


@motif(weight=3)
def run_of_moves(g: Builder) -> Value:
    x = g.value(ANY, rank=range(1, 5))
    for _ in range(g.integer(2, 6)):
        if 1 in x.shape and g.chance(0.15):
            x = g.Gather(x, g.pick(0, -1, [0], [[0]], [0, 0]), axis=x.shape.index(1))
        else:
            x = g.pick(view, transposed)(g, x)
    return x


@motif(weight=2)
def views_around_elementwise(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, NUMBERS), rank=range(1, 5))
    y = view(g, x)
    for _ in range(g.integer(1, 3)):
        if g.chance(0.3):
            y = g.node(g.pick("Abs", "Relu", "Tanh", "Clip"), y)
        elif g.chance(0.2):
            y = y * reshaped(g, g.value(y.dtype, shape=x.shape), y.shape)
        else:
            y = g.node(g.pick("Add", "Sub", "Mul", "Max", "PRelu"), y, partner(g, y))
    return reshaped(g, y, x.shape) if g.chance(0.6) else view(g, y)


@motif()
def transpose_into_weights(g: Builder) -> Value:
    x = g.value(shape=[None, *[FIXED] * g.integer(2, 3)])
    y = transposed(g, x, [0, *g.shuffled(range(1, x.rank))])
    axis = g.near(1, 0, 2)
    if g.chance():
        y = g.Flatten(y, axis=axis)
    else:
        y = reshaped(g, y, [*y.shape[:axis], times(g, *y.shape[axis:])])
    if g.chance():
        return y @ g.weights(y, g.near([y.size(-1), 3], [y.size(-1)], [2, y.size(-1), 3]))
    flip_y, flip_w = g.near(0, 1), g.pick(0, 1)
    w = g.weights(y, [y.size(1 - flip_y), 3][:: -1 if flip_w else 1])
    return g.Gemm(y, w, g.weights(y, [3]), transA=flip_y, transB=flip_w, alpha=g.near(None, 0.5))


@motif()
def shuffle_channels(g: Builder) -> Value:
    groups = g.pick([2, 3], [3, 2], [2, 2], [2, 3, 2])
    x = g.value(shape=[None, prod(groups), *[None] * g.integer(1, 2)])
    y = reshaped(g, x, [x.shape[0], *groups, *g.pick(x.shape[2:], [times(g, *x.shape[2:])])])
    end = len(groups) + 1
    y = transposed(g, y, [0, *range(2, end), 1, *range(end, y.rank)])
    return convolved(g, reshaped(g, y, g.near(x.shape, x.shape[::-1])))


def _reordered_channels(g: Builder, x: Value, axis: int) -> Value:
    size = x.size(axis)
    order = g.near(g.shuffled(range(size)), [0] * size, [*range(size - 1)])
    kind = g.pick("Gather", "reverse", "Split", "Slice")
    if kind == "Gather":
        return g.Gather(x, [index - g.pick(0, size) for index in order], axis=axis)
    if kind == "reverse":
        start, end = g.near((-1, -END), (size, -size - 1), (-1, -size), (-1, 0))
        return g.Slice(x, starts=[start], ends=[end], axes=[axis], steps=[-1])
    if kind == "Split":
        parts = g.Split(x, axis=axis, outputs=size)
    else:
        parts = [g.Slice(x, starts=[i], ends=[i + 1], axes=[axis]) for i in range(size)]
    return g.Concat(*(parts[index] for index in order), axis=axis)


@motif(weight=2)
def channel_order_into_conv(g: Builder) -> Value:
    is_last, channels = g.chance(0.3), g.pick(3, 2, 4)
    x = g.value(shape=[None, None, None, channels] if is_last else [None, channels, None, None])
    y = _reordered_channels(g, x, g.pick(3, -1) if is_last else g.pick(1, -3))
    for step in g.some(["scale", "shift", "Relu", "Pad", "self"], 0)[:3]:
        if step == "scale":
            y = y * g.weights(y, [channels] if is_last else [channels, 1, 1])
        elif step == "shift":
            y = y - partner(g, y)
        elif step == "Pad":
            y = g.Pad(y, pads=[0, g.near(0, 1), 1, 0, 0, g.near(0, -1), 0, 0])
        else:
            y = g.Relu(y) if step == "Relu" else y + g.near(g.Abs(y), x)
    y = transposed(g, y, [0, 3, 1, 2]) if is_last else y
    if g.chance(0.3):
        convolved(g, y)
    return convolved(g, y)


@motif()
def depth_to_space(g: Builder) -> Value:
    block, channels = g.pick(2, 3), g.pick(1, 2, 3)
    x = g.value(g.near(FLOATS, ANY), shape=[None, channels * block**2, None, None])
    batch, _, height, width = x.shape
    split, perm = g.pick(
        ((block, block, channels), (0, 3, 4, 1, 5, 2)),
        ((channels, block, block), (0, 1, 4, 2, 5, 3)),
    )
    y = transposed(g, reshaped(g, x, [batch, *split, height, width]), perm)
    sides = [times(g, height, block), times(g, width, block)]
    return reshaped(g, y, [batch, channels, *g.near(sides, sides[::-1])])


def _phase(g: Builder, x: Value, block: int, row: int, column: int) -> Value:
    """x[:, :, row::block, column::block], by one Slice or two."""
    end, axes = g.pick(END, END, 2**31 - 1, max(x.size(2), x.size(3))), g.pick([2, 3], [-2, -1])
    if g.chance():
        return g.Slice(x, starts=[row, column], ends=[end] * 2, axes=axes, steps=[block] * 2)
    for start, axis in zip((row, column), axes, strict=True):
        x = g.Slice(x, starts=[start], ends=[end], axes=[axis], steps=[block])
    return x


@motif(weight=2)
def space_to_depth(g: Builder) -> Value:
    block, channels = g.near(2, 3), g.pick(1, 2, 3)
    height, width = (g.dim(fixed=g.chance(0.7)) for _ in range(2))
    sides = [times(g, height, block), times(g, width, block)]
    x = g.value(g.near(FLOATS, ANY), shape=[None, channels, *sides])
    if g.opset >= 10 and g.chance():
        phases = list(product(range(block), repeat=2))
        phases = g.near(g.pick(phases, g.shuffled(phases)), [phases[1], *phases[1:]])
        y = g.Concat(*(_phase(g, x, block, *phase) for phase in phases), axis=g.near(1, -3, 0))
    else:
        y = reshaped(g, x, [x.shape[0], channels, height, block, width, block])
        y = transposed(g, y, g.pick((0, 3, 5, 1, 2, 4), (0, 1, 3, 5, 2, 4)))
        y = reshaped(g, y, [x.shape[0], channels * block**2, height, width])
    return convolved(g, y) if g.chance() else y


@motif(since=8, weight=2)
def repeated_pixels(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ANY), rank=range(3, 6))
    scales = [1, g.near(1, 2), *(g.pick(2, 3, 1) for _ in x.shape[2:])]
    pairs = [[(dim, 1), (1, scale)][:scale] for dim, scale in zip(x.shape, scales, strict=True)]
    spread, repeats = zip(*(p for pair in pairs for p in g.near(pair, pair[::-1])), strict=True)
    y = reshaped(g, x, spread)
    kind = g.pick("Expand", "Tile", "Mul", "Concat")
    if kind == "Mul":
        y = y * g.weights(y, repeats, 1, g.near(1, 2))
    elif kind == "Concat":
        for axis, count in enumerate(repeats):
            y = g.Concat(*[y] * count, axis=axis) if count > 1 else y
    else:
        y = g.node(kind, y, list(repeats))
    return reshaped(g, y, [times(g, *pair) for pair in zip(x.shape, scales, strict=True)])


@motif()
def repeated_rows(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ANY), shape=[None, None, FIXED, FIXED])
    axis, count = g.pick(2, 3, -1, -2), g.pick(2, 3)
    rows = g.Split(x, axis=axis, outputs=g.near(x.size(axis), 2))
    repeated = g.near([row for row in rows for _ in range(count)], rows * count)
    return g.Concat(*repeated, axis=g.near(axis, 2, 3))


def resize_settings(g: Builder) -> dict[str, object]:
    settings: dict[str, object] = {"mode": g.pick("nearest", "linear", g.near("linear", "cubic"))}
    if g.opset >= 11:
        places = ["asymmetric", "align_corners", "pytorch_half_pixel", None]
        places += ["half_pixel_symmetric"] * (g.opset >= 19)
        settings["coordinate_transformation_mode"] = g.pick(*places)
        settings["nearest_mode"] = g.pick(None, "floor", "ceil", "round_prefer_ceil")
    if g.opset >= 18 and settings["mode"] != "nearest":
        settings["antialias"] = g.near(None, 1)
    return settings


def resized(g: Builder, x: Value, axis: int, by: str, settings: dict[str, object]) -> Value:
    """`by` is "scales" or "sizes"."""
    scales = [g.pick(2, 3, 0.5, 1.5, 1.25) if a == axis else 1.0 for a in range(x.rank)]
    entries = {"scales": g.const(scales, "float32")}
    if by == "sizes" and g.opset >= 11:
        entries = {"sizes": [max(1, int(x.size(a) * scale)) for a, scale in enumerate(scales)]}
    if g.opset in (11, 12):
        entries = dict.fromkeys(("roi", "scales"), g.const([], "float32")) | entries
    return g.Resize(x, **entries, **settings)


@motif(since=10, weight=2)
def two_resizes(g: Builder) -> Value:
    x = g.value(g.near(FLOATS, ("uint8", "int32")), rank=g.near(4, 3, 5))
    settings, by = resize_settings(g), g.pick("scales", "sizes")
    first, second = g.shuffled([x.rank - 2, x.rank - 1])
    y = resized(g, x, g.near(first, 0, 1), by, settings)
    return resized(g, y, g.near(second, first), by, g.near(settings, resize_settings(g)))
