"""Normalizations from their written-out forms."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from graphmill.ir import Const, DType, Node, Shape, Value
from graphmill.ir.dims import static
from graphmill.ir.inference import is_never_empty
from graphmill.passes import Decline, Match, Pattern, op, p, rule
from graphmill.passes.fusions.axes import reduced_axes
from graphmill.passes.fusions.scalars import scalar_of
from graphmill.passes.layout.views import view
from graphmill.passes.linear.affine import per_channel


def _over_its_root_mean_square(data: Pattern) -> Pattern:
    variance = op.ReduceMean(op.Pow(data, 2) | (data * data), keepdims=1).named("variance")
    guarded = variance + p.epsilon
    inverse = op.Reciprocal(op.Sqrt(guarded)) | (1 / op.Sqrt(guarded)) | op.Pow(guarded, -0.5)
    return (data / op.Sqrt(guarded)) | (data * inverse)


CENTERED = p.x - op.ReduceMean(p.x, keepdims=1).named("mean")
STANDARDIZED = _over_its_root_mean_square(CENTERED)
LAYER = STANDARDIZED | op.Cast(STANDARDIZED).named("back")
RMS = _over_its_root_mean_square(p.x) | op.Cast(_over_its_root_mean_square(p.x)).named("back")


@rule((LAYER * p.s + p.b) | (LAYER * p.s) | (LAYER + p.b) | STANDARDIZED)
def layer_norm_fusion(
    m: Match,
    x: Value,
    mean: Node,
    variance: Node,
    epsilon: Const,
    back: Value | None,
    s: Value | None,
    b: Value | None,
) -> Value:
    """(x - mean) / Sqrt(variance + epsilon) * s + b -> LayerNormalization(x, s, b)"""
    shape = _trailing_shape(x, reduced_axes(mean, variance))
    if b is None:
        _wait_for(m, "Add", lambda bias: _spans(bias, shape, x))
    data, scale = _data(x, back), _scale(m, s, shape, x, waits=b is None)
    bias = b and _spread(m, b, shape, x)
    attrs = {"axis": -len(shape), "epsilon": scalar_of(epsilon, variance.output)}
    return m.op.LayerNormalization(data, scale, bias, **attrs)


@rule((STANDARDIZED * p.s + p.b) | (STANDARDIZED * p.s) | STANDARDIZED)
def instance_norm_fusion(
    m: Match, x: Value, mean: Node, variance: Node, epsilon: Const, s: Value | None, b: Value | None
) -> Value | Decline:
    """The same over all spatial axes, with s and b for each channel -> InstanceNormalization

    Both may be computed, as from a style vector. An infinite s gives NaN.
    """
    axes, shape = reduced_axes(mean, variance), x.shape or ()
    if len(shape) < 3 or axes != list(range(2 - len(shape), 0)):
        return Decline("the axes are not the spatial ones")
    rank, channels = len(shape), shape[1]
    if not isinstance(channels, int):
        return Decline("the channels are not fixed")
    if not all(is_never_empty(size, m.graph.header) for size in shape[2:]):
        return Decline("there may be nothing to normalize")  # onnxruntime would crash.
    if s is None and static(shape[2:]) is not None:
        return Decline("it is part of a layer normalization")
    if b is None:
        _wait_for(m, "Add" if s else "Mul", lambda value: _is_per_channel(value, rank, channels))
    scale = _channel_vector(m, s, rank, channels) if s else m.const(np.ones(channels), like=x)
    bias = _channel_vector(m, b, rank, channels) if b else m.const(np.zeros(channels), like=x)
    operands = _data(x, None), scale, bias
    return m.op.InstanceNormalization(*operands, epsilon=scalar_of(epsilon, variance.output))


def _is_per_channel(value: Value, rank: int, channels: int) -> bool:
    if value.shape is None:
        return False
    padded = (1,) * (rank - len(value.shape)) + value.shape
    counts = (channels, 1) if isinstance(value, Const) else (channels,)
    return any(padded == (1, count, *[1] * (rank - 2)) for count in counts)


def _channel_vector(m: Match, value: Value, rank: int, channels: int) -> Value:
    if isinstance(value, Const):
        return m.const(per_channel(value, rank=rank, channels=channels), like=value)
    if not _is_per_channel(value, rank, channels):
        raise Decline("the scale or bias varies along other axes")
    return view(m, value, (channels,))


@rule((RMS * p.s) | _over_its_root_mean_square(p.x))
def rms_norm_fusion(
    m: Match, x: Value, variance: Node, epsilon: Const, back: Value | None, s: Value | None
) -> Value | Decline:
    """x / Sqrt(mean(x * x) + epsilon) * s -> RMSNormalization(x, s)"""
    if (centering := x.produced_by("Sub")) and centering.operands[1].produced_by("ReduceMean"):
        return Decline("it is part of a layer normalization")
    shape = _trailing_shape(x, reduced_axes(variance))
    attrs = {"axis": -len(shape), "epsilon": scalar_of(epsilon, variance.output)}
    return m.op.RMSNormalization(_data(x, back), _scale(m, s, shape, x, waits=True), **attrs)


GROUPS = op.InstanceNormalization(op.Reshape(p.x, ...).named("grouped"), p.gamma, p.beta)


@rule(op.Reshape(GROUPS.named("norm"), ...).named("back") * p.s + p.b, enabled=False)
def group_norm_fusion(
    m: Match,
    x: Value,
    grouped: Value,
    norm: Node,
    gamma: Const,
    beta: Const,
    back: Value,
    s: Const,
    b: Const,
) -> Value | Decline:
    """Reshape to groups, InstanceNormalization, Reshape back, * s + b -> GroupNormalization

    Off, because onnxruntime expands that to a form which takes twice as long, and which loses
    digits where a group's mean is large beside its deviation.
    """
    shape, groups = x.shape or (), gamma.size
    channels = shape[1] if len(shape) > 2 else None
    same = back.shape == shape and (grouped.shape or ())[:2] == (*shape[:1], groups)
    if not same or not isinstance(channels, int) or channels % groups:
        return Decline("the Reshapes do not group channels")
    if m.opset < 21:  # Version 18 has its scale for each group, and fails ONNX's checker.
        return Decline("needs opset 21")
    m.must_fit(channels)
    scale, bias = (per_channel(c, rank=len(shape), channels=channels) for c in (s, b))
    inner_scale, inner_bias = (np.repeat(c.f64(), channels // groups) for c in (gamma, beta))
    return m.op.GroupNormalization(
        x,
        m.const(inner_scale * scale, like=s),
        m.const(inner_bias * scale + bias, like=b),
        num_groups=groups,
        epsilon=norm.attrs.float("epsilon"),
    )


def _data(x: Value, back: Value | None) -> Value:
    """The operators compute in float32 by themselves, so Casts to that and back can go."""
    if x.dtype is DType.DOUBLE:
        raise Decline("it would compute in float32")
    if back is None:
        return x
    cast = x.produced_by("Cast")
    if cast is None or x.dtype is not DType.FLOAT or cast.operands[0].dtype is not back.dtype:
        raise Decline("the Casts are not a round trip through float32")
    return _data(cast.operands[0], None)


def _trailing_shape(x: Value, axes: list[int]) -> Shape:
    if x.shape is None or not axes or axes != list(range(-len(axes), 0)):
        raise Decline("the axes are not the last ones")
    shape = x.shape[-len(axes) :]
    if 0 in shape:  # onnxruntime's norms reject that.
        raise Decline("there is nothing to normalize")
    return shape


def _wait_for(m: Match, kind: str, fits: Callable[[Value], bool]) -> None:
    """Rules reach the core first. It has to stay until the longer match around it is tried."""
    output = m.root.output
    user = output.only_user
    if user and user.op == "Cast" and kind == "Mul":
        output, user = user.output, user.output.only_user
    if user and user.op == kind and any(v is not output and fits(v) for v in user.operands):
        raise Decline("a scale or bias follows")


def _scale(m: Match, s: Value | None, shape: Shape, x: Value, *, waits: bool) -> Value:
    if s is not None:
        return _spread(m, s, shape, x)
    if waits:
        _wait_for(m, "Mul", lambda scale: isinstance(scale, Const) or _spans(scale, shape, x))
    if (sizes := static(shape)) is None:
        raise Decline("the normalized sizes are not fixed")
    m.must_fit(prod(sizes))
    return m.const(np.ones(sizes), like=m.root.output)


def _spans(value: Value, shape: Shape, x: Value) -> bool:
    """Whether a scale or bias has the normalized shape, or is a constant that expands to it."""
    if value.shape is None or len(value.shape) > (x.rank or 0):
        return False
    padded = (1,) * len(shape) + value.shape
    leading, own = padded[: -len(shape)], padded[-len(shape) :]
    expands = isinstance(value, Const) and static(shape) is not None
    pairs = zip(own, shape, strict=True)
    return all(dim == 1 for dim in leading) and all(
        a == b or (expands and a == 1) for a, b in pairs
    )


def _spread(m: Match, value: Value, shape: Shape, x: Value) -> Value:
    if not _spans(value, shape, x):
        raise Decline("the scale or bias varies along other axes")
    if not all(is_never_empty(size, m.graph.header) for size in shape):
        raise Decline("there may be nothing to normalize")
    if isinstance(value, Const) and value.shape != shape and (sizes := static(shape)):
        m.must_fit(prod(sizes) - value.size)
        own = value.array().reshape(value.shape[-len(sizes) :])
        return m.const(np.broadcast_to(own, sizes), like=value)
    return view(m, value, shape)
