"""Layers that Circle has and TFLite lacks. They follow the kernels of Samsung ONE."""

from collections.abc import Iterator
from math import prod

import numpy as np

from graphmill.formats.circle.builder import Arity, Builder
from graphmill.formats.circle.builders.demands import (
    NONE,
    TANH,
    fits,
    real,
    shaped,
    spelled,
)
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operator
from graphmill.formats.circle.registry import builder
from graphmill.ir import Value

_GPT_NEOX = 0


@builder("INSTANCE_NORM")
class InstanceNorm(Builder):
    """Rank 4 is NHWC, but rank 3 is [N, C, L]."""

    arity = Arity(inputs=3)
    activation = True

    def validate(self, node: Operator) -> Iterator[str]:
        x = node.operand(0)
        yield from real(node, {0: "x", 1: "gamma", 2: "beta"})
        if x.rank not in (3, 4):
            yield f"input 0 has rank {x.rank}; it must have 3 or 4"
            return
        for index, name in ((1, "gamma"), (2, "beta")):
            yield from _factor_faults(node, index, name, x.shape[3 if x.rank == 4 else 1])

    def build(self, g: Emitter, node: Operator) -> Value:
        is_image = node.operand(0).rank == 4
        x = g.to_nchw(g.input(node, 0)) if is_image else g.input(node, 0)
        channels = g.op.Shape(x, start=1, end=2)
        gamma, beta = (g.op.Expand(g.op.Reshape(g.input(node, i), [-1]), channels) for i in (1, 2))
        y = g.op.InstanceNormalization(x, gamma, beta, epsilon=node.options.float("epsilon"))
        return g.to_nhwc(y) if is_image else y


@builder("RMS_NORM")
class RmsNorm(Builder):
    arity = Arity(inputs=2)

    def validate(self, node: Operator) -> Iterator[str]:
        yield from real(node, {0: "x", 1: "gamma"})
        [size] = node.operand(0).shape[-1:] or [None]
        yield from _factor_faults(node, 1, "gamma", size)

    def build(self, g: Emitter, node: Operator) -> Value:
        x = g.input(node, 0)
        mean_square = g.op.ReduceMean(g.op.Mul(x, x), [-1])
        root = g.op.Sqrt(g.op.Add(mean_square, node.options.float("epsilon")))
        return g.op.Mul(g.op.Div(x, root), g.op.Reshape(g.input(node, 1), [-1]))


@builder("ROPE")
class Rope(Builder):
    """Rotary position embedding. The sines come before the cosines."""

    arity = Arity(inputs=3, rank=4)

    def validate(self, node: Operator) -> Iterator[str]:
        tables = {1: "the sines", 2: "the cosines"}
        yield from real(node, {0: "x", **tables})
        if node.options.int("mode") != _GPT_NEOX:
            yield "its mode must be GPT_NEOX; ONE has no kernel that defines GPT_J"
        x = node.operand(0).shape
        if (width := x[-1]) is not None and width % 2:
            yield f"the last axis has {width} elements; it must have an even number"
        for index, name in tables.items():
            table = node.operand(index).shape
            stretched = [None if size == 1 else size for size in table[:-1]] + [*table[-1:]]
            if not table or not fits(stretched, x[-len(table) :]):
                yield (
                    f"input {index} ({name}) is {spelled(table)};"
                    f" it must broadcast to {spelled(x)} and be as wide"
                )

    def build(self, g: Emitter, node: Operator) -> Value:
        if any(size != 1 for index in (1, 2) for size in node.operand(index).shape[:-1]):
            g.warn("ROPE's tables have several rows: all are used, but ONE reads only the first")
        x = g.input(node, 0)
        first, second = g.node_with_outputs(2, "Split", x, axis=-1, num_outputs=2).outputs
        rotated = g.op.Concat(g.op.Neg(second), first, axis=-1)
        return g.op.Add(g.op.Mul(x, g.input(node, 2)), g.op.Mul(rotated, g.input(node, 1)))


@builder("GRU")
class Gru(Builder):
    """Time is axis 0, whatever `time_major` says, and nothing is kept between calls."""

    arity = Arity(inputs=6, rank=3, optional=(2, 4))

    def validate(self, node: Operator) -> Iterator[str]:
        required = {1: "weights", 3: "weights", 5: "the first state"}
        biases = {2: "a bias", 4: "a bias"}
        yield from real(node, {0: "the sequence", **required, **biases})
        if node.options.bool("return_sequences"):
            yield "return_sequences is not supported: ONE's kernels give only the last state"
        if node.options.int("fused_activation_function") not in (NONE, TANH):
            yield "the cell's activation must be NONE or TANH"
        _, batch, features = node.operand(0).shape
        if batch != 1:
            yield "its batch, which is axis 1, must be 1"
            return
        if not (units := _units(node)):
            yield "input 5 (the first state) must have a fixed size"
            return
        weights, recurrence = _gru_weights(node)
        yield from shaped(node, {5: required[5]}, [1, units])
        yield from shaped(node, {weights: "the weights"}, [3 * units, features])
        yield from shaped(node, {recurrence: "the recurrent weights"}, [3 * units, units])
        yield from shaped(node, biases, [3 * units])
        if prod(size or 1 for size in node.outputs[0].shape) != units:
            yield f"its output is {spelled(node.outputs[0].shape)}; it must hold {units} elements"

    def build(self, g: Emitter, node: Operator) -> Value:
        units, order = _units(node), _gru_weights(node)
        if node.operand(1).shape == node.operand(3).shape:
            g.warn(
                "GRU's two weights have one shape, and ONE is ambiguous about their order:"
                " input 3 is taken as the recurrent one, as in its kernels"
            )
        zeros = np.zeros(3 * units, np.float32)
        biases = [g.input(node, i + 1) if node.input(i + 1) else g.const(zeros) for i in order]
        rest = *(g.input(node, i) for i in order), g.op.Concat(*biases, axis=0), g.input(node, 5)
        w, r, b, first = (g.op.Unsqueeze(value, [0]) for value in rest)
        _, last = g.node_with_outputs(
            2,
            "GRU",
            g.input(node, 0),
            w,
            r,
            b,
            None,
            first,
            hidden_size=units,
            linear_before_reset=1,
        ).outputs
        return g.op.Reshape(last, [size or 1 for size in node.outputs[0].shape])


def _units(node: Operator) -> int:
    shape = node.operand(5).shape
    return (shape[-1] or 0) if shape else 0


def _gru_weights(node: Operator) -> tuple[int, int]:
    """Where the input's and the recurrent weights are. ONE's files have them in both orders."""
    return (1, 3) if node.operand(3).shape[-1:] == (_units(node),) else (3, 1)


def _factor_faults(node: Operator, index: int, name: str, size: int | None) -> Iterator[str]:
    shape = node.operand(index).shape
    count = prod(length or 0 for length in shape)
    if size is not None and None not in shape and count not in (1, size):
        yield f"input {index} ({name}) has {count} elements; it must have 1 or {size}"
