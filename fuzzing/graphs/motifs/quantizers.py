"""QuantizeLinear and DequantizeLinear in all their forms, and what folds into them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzing.graphs.builder import FIXED, Builder
from fuzzing.graphs.exclusions import is_finite
from fuzzing.graphs.motifs import motif
from fuzzing.graphs.motifs.layout import transposed, view
from fuzzing.graphs.values import Array, Dim, Misfit, Value, onnx_type

REQUANTIZE = ",requantize=true"
_REALS = ("float32",) * 12 + ("float16",)
_BY_THEMSELVES = ("clip-quantize", "merge-qdq", "quantized-weight-view", "propagate-qdq")
_IN_PARTS = (
    "read-quantization,fq-to-qdq",
    "read-quantization,prepare-quantization,fq-to-qdq",
    "read-quantization,clean-up-quantization,lower-quantization",
)


def choose_passes(g: Builder, *rules: str, in_float: bool = False, in_parts: bool = False) -> None:
    """Mostly a form of `low-precision`, with one of these rules, which are off by default."""
    if "passes" in g.options:
        g.options["passes"] = g.options["passes"].removesuffix(REQUANTIZE)
    elif g.chance(0.1):
        g.enabled += g.some([*_BY_THEMSELVES, "unique-dq"], 0)[:1]
    elif g.chance(0.4 if in_parts else 0.05):
        g.options["passes"] = g.pick(*_IN_PARTS)
    else:
        settings = [f"form={g.pick('qdq', 'qoperator', 'integer')}"]
        settings += ["float_moves=true"] * g.chance(0.8 if in_float else 0.2)
        settings += g.near([], ["exclude=[Conv,Add]"], ["restrictions=[{op: Conv, types: [int8]}]"])
        before = g.pick("", "common-optimizations,")
        g.options["passes"] = f"{before}low-precision:{','.join(settings)}"
        g.enabled += [g.pick(*rules)] if rules and g.chance(0.7) else []


@dataclass(frozen=True)
class Grid:
    """The parameters of a quantizer: scalars, or vectors along an axis."""

    scale: Array
    zero: Array
    axis: int | None = None

    def level(self, g: Builder) -> float:
        """A number that it can say, if it is per tensor, and now and then one between two."""
        return (g.integer(-9, 9) + g.near(0, 0.3)) * float(self.scale.flat[0])


def grid(g: Builder, x: Value, axis: int | None = None, dtype: str | None = None) -> Grid:
    wide = ("uint16", "int16") if g.opset >= 21 and g.chance(0.2) else ()
    limits = np.iinfo(dtype or g.pick("uint8", "int8", *wide))
    shape = () if axis is None else (x.size(axis),)
    # Powers of two meet ties. Small steps saturate.
    steps = g.pick([2**-5, 2**-4], [2**-5], [0.03, 0.05, 0.011], [0.5, 0.25], [2**-7, 0.3])
    middle = (limits.min + limits.max + 1) // 2
    zeros = g.pick([middle], [0], [middle - 9, middle + 4], [limits.min], [limits.max, middle])
    scale, zero = (np.asarray(g.rng.choice(numbers, shape)) for numbers in (steps, zeros))
    return Grid(scale.astype(x.dtype), zero.astype(limits.dtype), axis)


def any_grid(g: Builder, x: Value, dtype: str | None = None) -> Grid:
    fixed = [axis for axis, dim in enumerate(x.shape) if isinstance(dim, int) and dim]
    axis = g.pick(*fixed) - g.pick(0, x.rank) if fixed and g.opset >= 13 and g.chance(0.3) else None
    return grid(g, x, axis, dtype)


def quantize(g: Builder, x: Value, on: Grid) -> Value:
    if not is_finite(x):
        raise Misfit("ONNX does not say what integer stands for NaN")
    is_default = on.zero.dtype == np.uint8 and not on.zero.any() and g.chance()
    zero = None if is_default else g.const(on.zero)
    return g.QuantizeLinear(x, g.const(on.scale), zero, axis=on.axis)


def dequantize(g: Builder, q: Value, on: Grid) -> Value:
    """By one operator, or as Cast, Sub and Mul."""
    if not g.chance(0.15):
        zero = g.const(on.zero) if on.zero.any() or g.chance() else None
        return g.DequantizeLinear(q, g.const(on.scale), zero, axis=on.axis)
    shape = [] if on.axis is None else [-1] + [1] * (q.rank - 1 - on.axis % q.rank)
    real, zero = on.scale.dtype, on.zero.reshape(shape)
    offset = g.Cast(g.const(zero), to=onnx_type(real)) if g.chance() else g.const(zero, real)
    return (g.Cast(q, to=onnx_type(real)) - offset) * g.const(on.scale.reshape(shape))


def pair(g: Builder, x: Value, on: Grid | None = None) -> Value:
    on = on or any_grid(g, x)
    others = (replace(on, scale=np.asarray(on.scale * factor)) for factor in (2, -1))
    return dequantize(g, quantize(g, x, on), g.pick(*others) if g.disturbs() else on)


def real(g: Builder, shape: Sequence[Dim | None] | None = None) -> Value:
    return g.value(_REALS if g.opset >= 19 else "float32", range(1, 5), shape)


def activation(g: Builder, shape: Sequence[Dim | None] | None = None) -> tuple[Value, Grid]:
    """A dequantized value, whose integers come from a quantizer or from outside."""
    x = real(g, shape)
    on = any_grid(g, x)
    if g.chance(0.15):
        limits = np.iinfo(on.zero.dtype)
        return dequantize(g, g.input(limits.dtype, x.shape, limits.min, limits.max), on), on
    return pair(g, x, on), on


def perhaps_quantized(g: Builder, y: Value, on: Grid | None = None) -> Value:
    return pair(g, y, g.pick(on, None)) if g.chance(0.4) else y


def clipped(g: Builder, x: Value, on: Grid) -> Value:
    if g.chance(0.4):
        return g.Relu(x)
    low, high = (g.pick(on.level(g), far, 0, None) for far in (-99.0, 99.0))
    return g.Clip(x, min=low, max=high)


@motif(since=10, weight=3)
def arithmetic_around_a_pair(g: Builder) -> Value:
    choose_passes(g, in_parts=True)
    x = real(g)
    on = any_grid(g, x)

    def step(y: Value) -> Value:
        op = g.pick("Mul", "Div", "Add", "Sub", "Clip")
        if op == "Clip":
            return clipped(g, y, on)
        usual = on.level(g) if op in ("Add", "Sub") else g.pick(2, 0.5, 3, -1)
        return g.node(op, y, g.weights(y, low=0.25) if g.chance(0.2) else usual)

    for _ in range(g.integer(0, 2)):
        x = step(x)
    y = pair(g, x, on)
    for _ in range(g.integer(0, 2)):
        y = step(y)
    return perhaps_quantized(g, y, on)


@motif(since=10, weight=2)
def quantizers_in_a_row(g: Builder) -> Value:
    choose_passes(g, "propagate-qdq")
    y, on = activation(g)
    shifted = (on.zero.astype(int) + 128).astype("uint8")
    second = g.pick(on, on, replace(on, zero=np.asarray(shifted)), any_grid(g, y))
    if on.axis is None and g.chance(0.3):
        y = g.pick(view, transposed)(g, y)
    if g.chance(0.2):
        return g.Cast(y, to=onnx_type(g.pick("int32", "float32")))
    return g.pick(pair, quantize)(g, y, second)


@motif(since=10)
def quantized_concat(g: Builder) -> Value:
    choose_passes(g)
    x = real(g)
    y = g.Concat(x, g.value(x.dtype, shape=x.shape), axis=g.axis(x))
    return pair(g, g.Relu(y) if g.chance() else y)


@motif(since=10)
def quantized_where(g: Builder) -> Value:
    choose_passes(g, "quantize-where")
    y, on = activation(g)
    branches = g.shuffled([y, g.const(g.pick(0, -1.5, 2, 1e4), y.dtype)])
    return pair(g, g.Where(g.value("bool", shape=y.shape), *branches), g.pick(on, None))


@motif(since=10, weight=2)
def quantized_constant(g: Builder) -> Value:
    choose_passes(g, "weights-to-fq", in_parts=True)
    x = real(g, [FIXED] * g.integer(1, 3))
    on = any_grid(g, x)
    if g.chance():
        w = pair(g, g.weights(x, x.shape), on)
    else:
        w = dequantize(g, g.const(g.array(x.shape, on.zero.dtype, -128, 127)), on)
    for _ in range(g.integer(0, 2)):
        w = g.pick(view, transposed)(g, w)
    return g.value(w.dtype, shape=w.shape) + g.near(w, w * 2)


@motif(since=21)
def blocks(g: Builder) -> Value:
    choose_passes(g, "weights-to-fq")
    x = real(g, [FIXED, FIXED])
    axis, size, dtype = g.axis(x), g.pick(2, 3), g.pick("int8", "uint8", "int4", "uint4")
    shape = [x.size(0), x.size(1)]
    shape[axis] = -(-shape[axis] // size)
    parameters = g.weights(x, shape, 0.1, 0.5), g.const(g.array(shape, "int8", 0, 7), dtype)
    source = g.pick(g.weights(x, x.shape), g.input(x.dtype, x.shape, -2, 2))
    q = g.QuantizeLinear(source, *parameters, axis=axis, block_size=size)
    y = g.DequantizeLinear(q, *parameters, axis=axis, block_size=size)
    return g.pick(view, transposed)(g, y) * g.pick(2, 1)
