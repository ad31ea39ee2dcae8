"""Making a Resize of repeated elements, and one Resize of two."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from graphmill.ir import Const, Dim, DType, Node, Shape, Value
from graphmill.ir.dims import exact_quotient, is_positive, product
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.views import VIEW

_SPREAD = VIEW(p.x, ...).named("spread")
_REPEAT = op["Expand", "Tile", "Concat"](_SPREAD, ...) | op.Mul(_SPREAD, p.ones)


@rule(op.Reshape(_REPEAT.named("repeat").single_use(), ...), proves_shape=True)
def nearest_upsample(m: Match, repeat: Node, spread: Node, x: Value) -> Value | Decline:
    """Reshape, then Expand, Tile, Concat or Mul by ones, then Reshape -> a nearest Resize"""
    scales = _spatial_scales(x.shape, m.root.output.shape)
    others = [value for value in repeat.operands if value is not spread.output]
    if repeat.op == "Concat" and others:
        return Decline("elements do not repeat in place")
    if repeat.op == "Mul" and not (
        others and isinstance(others[0], Const) and others[0].fill() == 1
    ):
        return Decline("elements do not repeat in place")
    small, large = spread.output.shape, repeat.output.shape
    if small is None or large is None or len(small) != len(large):
        return Decline("elements do not repeat in place")
    if any(small[axis] != 1 for axis in _differing(small, large)):
        return Decline("elements do not repeat in place")
    found = [(old == 1, new) for old, new in zip(small, large, strict=True)]
    pairs = zip(x.shape or (), scales, strict=True)
    wanted = [run for size, scale in pairs for run in ((False, size), (True, scale))]
    if _runs(found) != _runs(wanted):
        return Decline("elements do not repeat in place")
    return _upsample(m, x, scales)


@rule(op.Concat(op.Split(p.x, ...).named("split"), ...), proves_shape=True)
def nearest_upsample_split(m: Match, split: Node, x: Value) -> Value | Decline:
    """A Split into single rows, and a Concat that repeats each of them -> a nearest Resize"""
    scales = _spatial_scales(x.shape, m.root.output.shape)
    axis = split.attrs.int("axis") % len(scales)
    m.must_fit(len(split.outputs) * scales[axis])
    rows = [row for row in split.outputs for _ in range(scales[axis])]
    if m.root.operands != rows or any(not row.shape or row.shape[axis] != 1 for row in rows):
        return Decline("elements do not repeat in place")
    return _upsample(m, x, scales)


@rule(op.Resize(op.Resize(p.x, ...).named("first").single_use(), ...), proves_shape=True)
def merge_resizes(m: Match, first: Node, x: Value) -> Value | Decline:
    """Resize(Resize(x)) on different axes -> one Resize

    Interpolation weighs some neighbours with 0, so two Resizes spread a NaN further than one.
    """
    second, attrs = m.root, m.root.attrs
    if first.attrs.key() != attrs.key():
        return Decline("the modes differ")
    is_plain = attrs.string("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not is_plain or attrs.string("coordinate_transformation_mode", "").startswith("tf_"):
        return Decline("the mode also changes the other axes")
    before, between, after = x.shape, first.output.shape, second.output.shape
    if before is None or between is None or after is None:
        return Decline("rank is unknown")
    inner, outer = first.floats("scales"), second.floats("scales")
    if inner and outer:
        axes = [axis % len(before) for axis in attrs.ints("axes", range(len(before)))]
        resized = [
            {a for a, s in zip(axes, scales, strict=True) if s != 1} for scales in (inner, outer)
        ]
        # The runtime ignores the scales of a Resize that changes no size, as 1.3 does to a 3.
        slight = [a for a, *both in zip(axes, inner, outer, strict=True) if 1 < max(both) < 2]
        if not all(is_positive(after[axis] - before[axis]) for axis in slight):
            return Decline("a scale may leave its size as it is")
    elif inner == outer == ():
        resized = [_differing(before, between), _differing(between, after)]
    else:
        return Decline("neither constant scales nor sizes in both")
    if resized[0] & resized[1]:
        return Decline("an axis is resized twice")
    is_spatial = len(before) in (4, 5) and min(resized[0] | resized[1], default=2) >= 2
    if attrs.string("mode") != "nearest" and not (is_spatial and x.dtype.is_float):
        return Decline("the runtime cannot interpolate these axes at once")
    scales = np.multiply(inner, outer).tolist() if inner and outer else None
    return m.op.Resize(x, *second.inputs[1:], scales=scales, **attrs)


def _differing(old: Shape, new: Shape) -> set[int]:
    return {axis for axis, (a, b) in enumerate(zip(old, new, strict=True)) if a != b}


def _spatial_scales(small: Shape | None, large: Shape | None) -> list[int]:
    """Repeats of the first two axes are no images, and attention's repeated heads are such."""
    if small and large and len(small) == len(large) and 0 not in small:
        quotients = [exact_quotient(new, old) for old, new in zip(small, large, strict=True)]
        scales = [scale for scale in quotients if isinstance(scale, int) and scale > 0]
        if len(scales) == len(small) and scales[:2] == [1, 1] and max(scales) > 1:
            return scales
    raise Decline("not an upsampling of spatial axes")


def _runs(axes: Iterable[tuple[bool, Dim]]) -> list[tuple[bool, Dim]]:
    """The sizes of the neighbouring axes that are repeats, and of those that are data, in turn."""
    groups = groupby((axis for axis in axes if axis[1] != 1), key=lambda axis: axis[0])
    return [(repeats, product(size for _, size in group)) for repeats, group in groups]


def _upsample(m: Match, x: Value, scales: Sequence[int]) -> Value:
    if m.opset < 11:
        return m.op.Resize(x, scales=scales)
    return m.op.Resize(
        x,
        roi=m.const([], like=DType.FLOAT) if m.opset < 13 else None,
        scales=scales,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
