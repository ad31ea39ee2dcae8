"""Small networks in the Q/DQ form that quantizers write, with activations of about unit size."""

import json

import numpy as np
import onnx
from text_models import parse

from graphmill.ir.tables import from_tables, to_tables


class Network:
    """Each method adds nodes in ONNX's syntax, and returns the name of their result."""

    def __init__(self, activations=np.uint8, seed=0):
        self.activations, self.rng = activations, np.random.default_rng(seed)
        self.lines, self.weights, self.scales, self.count = [], {}, {}, 0

    def const(self, values, dtype=np.float32):
        self.weights[name := f"c{len(self.weights)}"] = np.asarray(values, dtype)
        return name

    def op(self, op, *inputs):
        self.count += 1
        self.lines.append(f"[n{self.count}] t{self.count} = {op}({', '.join(inputs)})")
        return f"t{self.count}"

    def quantize(self, x, scale=None, zero_point=None):
        """The zero point is given as for uint8."""
        scale = np.float32(scale or self.rng.uniform(0.03, 0.04))
        zero_point = int(self.rng.integers(120, 136)) if zero_point is None else zero_point
        zero_point += int(np.iinfo(self.activations).min)
        pair = self.const(scale), self.const(zero_point, self.activations)
        y = self.op("DequantizeLinear", self.op("QuantizeLinear", x, *pair), *pair)
        self.scales[y] = scale
        return y

    def operands(self, x, shape, axis, bias=True):
        """Per-channel int8 weights of the full range, and an int32 bias if x's scale is known."""
        channels = shape[axis]
        scale = self.rng.uniform(0.8, 1.2, channels) / 73 / np.sqrt(np.prod(shape) / channels)
        scale = scale.astype(np.float32)
        integers = self.const(self.rng.integers(-127, 128, shape), np.int8)
        zeros = self.const(np.zeros(channels), np.int8)
        w = self.op(f"DequantizeLinear<axis = {axis}>", integers, self.const(scale), zeros)
        if not bias:
            return [w]
        b = self.rng.normal(0, 0.2, channels)
        if x not in self.scales:
            return [w, self.const(b)]
        scale = scale * self.scales[x]
        pair = self.const(np.rint(b / scale), np.int32), self.const(scale)
        return [w, self.op("DequantizeLinear<axis = 0>", *pair)]

    def conv(self, x, inputs=4, outputs=4, group=1):
        operands = self.operands(x, (outputs, inputs // group, 3, 3), 0)
        return self.op(f"Conv<pads = [1, 1, 1, 1], group = {group}>", x, *operands)

    def gemm(self, x, inputs, outputs):
        return self.op("Gemm<transB = 1>", x, *self.operands(x, (outputs, inputs), 0))

    def linear(self, x, inputs, outputs):
        w, b = self.operands(x, (inputs, outputs), 1)
        return self.op("Add", self.op("MatMul", x, w), b)

    def body(self, build, name):
        """The text of a subgraph without inputs, whose nodes `build()` adds."""
        outer, self.lines = self.lines, []
        y = build()
        inner, self.lines = self.lines, outer
        return f"{name} () => ({y}) {{ {' '.join(inner)} }}"

    def model(self, y, shape, opset=18):
        nodes = "\n".join(self.lines)
        model = parse(f"g (float{shape} x) => ({y}) {{ {nodes} }}", opset, **self.weights)
        del model.opset_import[1:]
        return onnx.shape_inference.infer_shapes(model)


POOL = "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>"
IMAGE = "[N,4,8,8]"


def stack(n, x):
    x = n.quantize(n.op("Relu", n.conv(n.quantize(x))), 0.02, 0)
    return n.quantize(n.conv(n.op(POOL, x)))


def plain(n):
    """Conv, Relu, MaxPool, Conv."""
    return n.model(stack(n, "x"), IMAGE)


def residual(n):
    x = n.quantize(n.op("Relu", n.conv(n.quantize("x"))), 0.02, 0)
    y = n.quantize(n.conv(n.quantize(n.op("Relu", n.conv(x, group=2)))))
    y = n.quantize(n.op("Relu", n.op("Add", x, y)), 0.025, 0)
    y = n.quantize(n.op("GlobalAveragePool", y), 0.008, 0)
    return n.model(n.gemm(n.quantize(n.op("Flatten", y), 0.008, 0), 4, 16), IMAGE)


def branches(n):
    x = n.quantize("x")
    both = n.op("Concat<axis = 1>", n.quantize(n.conv(x)), n.quantize(n.conv(x)))
    pooled = n.op("AveragePool<kernel_shape = [3, 3]>", n.quantize(both))
    return n.model(n.quantize(n.conv(n.quantize(pooled, 0.015), 8), 0.015), IMAGE)


def attention(n):
    x = n.quantize("x")
    query, key = (n.quantize(n.linear(x, 16, 16)) for _ in range(2))
    scores = n.op("MatMul", query, n.op("Transpose<perm = [0, 2, 1]>", key))
    shares = n.quantize(n.op("Softmax", n.op("Mul", scores, n.const(0.25))), 1 / 255, 0)
    y = n.op("Add", n.linear(n.quantize(n.op("MatMul", shares, x)), 16, 16), x)
    return n.model(n.op("LayerNormalization", y, n.const(np.ones(16))), "[N,6,16]")


def conditional(n):
    """Both branches hold the plain network."""
    positive = n.op("Greater", n.op("ReduceMax<keepdims = 0>", "x"), n.const(0))
    first, second = (n.body(lambda: stack(n, "x"), name) for name in ("first", "second"))
    return n.model(n.op(f"If<then_branch = {first}, else_branch = {second}>", positive), IMAGE)


def captured(n):
    """The branches read one quantized value from outside."""
    x = n.quantize("x")
    positive = n.op("Greater", n.op("ReduceMax<keepdims = 0>", "x"), n.const(0))
    first, second = (n.body(lambda: n.quantize(n.conv(x)), name) for name in ("first", "second"))
    return n.model(n.op(f"If<then_branch = {first}, else_branch = {second}>", positive), IMAGE)


def reloaded(model):
    """A graph as the next task of a build gets it."""
    tables = to_tables(model)
    files = {name: tables.file(name) for name in tables.columns}
    weights = {payload.digest: payload for payload in tables.weights}
    return from_tables(json.loads(json.dumps(tables.header)), files, weights)
