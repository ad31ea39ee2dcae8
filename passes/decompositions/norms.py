"""Normalizations as reductions and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from graphmill.ir import Const, DType, Value
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.framework.match import known_rank
from graphmill.passes.framework.matcher import Replacement
from graphmill.passes.layout.views import view
from graphmill.passes.linear.affine import batchnorm_affine

_NORMS = ("Layer", "RMS", "Group", "Instance", "MeanVariance", "Lp")


@rule(
    op[[f"{kind}Normalization" for kind in _NORMS]](p.x, p.s, p.b),
    enabled=False,
    proves_shape=True,
    undoes=tuple(f"{kind}-norm-fusion" for kind in ("layer", "rms", "group", "instance", "lp")),
)
def decompose_norm(m: Match, x: Value, s: Value | None, b: Value | None) -> Replacement:
    """Layer, RMS, Group, Instance, MeanVariance and Lp normalization -> reductions"""
    attrs = m.root.attrs
    match m.root.op, s, b:
        case "LayerNormalization" | "RMSNormalization", Value() as scale, _:
            return _over_last_axes(m, x, scale, b)
        case "InstanceNormalization", Value() as scale, Value() as bias:
            normalized, _, _ = _standardize(m, x, list(range(2, known_rank(x))))
            return normalized * _along_channels(m, scale, x) + _along_channels(m, bias, x)
        case "GroupNormalization", Value() as scale, Value() as bias:
            return _over_groups(m, x, scale, bias)
        case "MeanVarianceNormalization", _, _:
            axes = attrs.ints("axes")
            centered = x - m.op.ReduceMean(x, axes=axes)
            return centered / m.op.Sqrt(m.op.ReduceMean(centered * centered, axes=axes))
    norm = m.node(f"ReduceL{attrs.int('p')}", x, axes=[attrs.int("axis")]).output
    return x / m.op.Where(m.op.Equal(norm, 0.0), 1.0, norm)  # A vector of zeros stays one.


@rule(op.BatchNormalization(p.x, p.gamma, p.beta, p.mean, p.var), enabled=False)
def decompose_batchnorm(
    m: Match, x: Value, gamma: Value, beta: Value, mean: Value, var: Value
) -> Value | Decline:
    """BatchNormalization(x) -> x * scale + shift"""
    if len(m.root.outputs) > 1 or m.root.attrs.int("training_mode", 0):
        return Decline("training mode")
    if gamma.rank != 1:
        return Decline("statistics are not per channel")
    scale: Value
    shift: Value
    if isinstance(gamma, Const) and all(isinstance(v, Const) for v in (beta, mean, var)):
        scale, shift = (m.const(part, like=x) for part in batchnorm_affine(m.root, gamma.size))
    else:
        gamma, beta, mean, var = (m.cast(v, x.dtype) for v in (gamma, beta, mean, var))
        scale = gamma / m.op.Sqrt(var + m.root.attrs.float("epsilon"))
        shift = beta - mean * scale
    return x * _along_channels(m, scale, x) + _along_channels(m, shift, x)


def _over_last_axes(m: Match, x: Value, scale: Value, bias: Value | None) -> Replacement:
    axis = m.root.attrs.int("axis")
    axes = list(range(axis, 0 if axis < 0 else known_rank(x)))
    wide = m.cast(x, _stash_type(m, x))
    if m.root.op == "RMSNormalization":
        normalized = wide / _root_mean_square(m, wide, axes)
        return m.cast(normalized, scale.dtype) * scale
    normalized, mean, deviation = _standardize(m, wide, axes)
    y = m.cast(normalized, x.dtype) * scale
    stash = DType(m.root.attrs.int("stash_type"))
    statistics = [m.cast(mean, stash), m.cast(m.op.Reciprocal(deviation), stash)]
    asked = zip(statistics, m.root.outputs[1:], strict=False)
    return [y + bias if bias else y, *(new if old.is_used else None for new, old in asked)]


def _over_groups(m: Match, x: Value, scale: Value, bias: Value) -> Value:
    grouped = m.op.Reshape(x, [0, m.root.attrs.int("num_groups"), -1])
    y = m.cast(_standardize(m, m.cast(grouped, _stash_type(m, x)), [2])[0], x.dtype)
    if m.opset < 21:  # Scale and bias are for each group, and later for each channel.
        y = y * _along_channels(m, scale, y) + _along_channels(m, bias, y)
        return m.op.Reshape(y, m.op.Shape(x))
    y = m.op.Reshape(y, m.op.Shape(x))
    return y * _along_channels(m, scale, x) + _along_channels(m, bias, x)


def _standardize(m: Match, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The result, the mean and the deviation, in the form that onnxruntime fuses again."""
    mean = m.op.ReduceMean(x, axes=axes)
    centered = x - mean
    deviation = _root_mean_square(m, centered, axes)
    return centered / deviation, mean, deviation


def _root_mean_square(m: Match, x: Value, axes: Sequence[int]) -> Value:
    return m.op.Sqrt(m.op.ReduceMean(m.op.Pow(x, 2.0), axes=axes) + m.root.attrs.float("epsilon"))


def _stash_type(m: Match, x: Value) -> DType:
    """onnxruntime computes doubles as doubles, whatever the attribute says."""
    return x.dtype if x.dtype is DType.DOUBLE else DType(m.root.attrs.int("stash_type", 1))


def _along_channels(m: Match, vector: Value, x: Value) -> Value:
    ones = [1] * (known_rank(x) - 2)
    if isinstance(vector, Const):
        return m.const(vector.tensor.reshaped([vector.size, *ones]), like=vector)
    return view(m, vector, vector.shape and (*vector.shape, *ones))
