"""Generated models full of Transposes: NHWC networks, and random regions."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from plain_runs import run_plainly

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Composite, Manager


class Network:
    """Builds a float model, and follows the shape of each value."""

    def __init__(self, seed=0, opset=18):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.inputs = [], [], []
        self.feeds, self.shapes = {}, {}

    def input(self, *shape, dynamic=()):
        name = f"x{len(self.inputs)}"
        declared = [f"{name}_{a}" if a in dynamic else int(size) for a, size in enumerate(shape)]
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, declared))
        self.feeds[name] = self.rng.normal(size=shape).astype(np.float32)
        self.shapes[name] = shape
        return name

    def const(self, values, dtype=np.int64):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, *shape):
        return self.const(self.rng.normal(size=shape) / 3, np.float32)

    def op(self, kind, *inputs, shape=None, outputs=1, **attrs):
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attrs))
        shape = self.shapes[inputs[0]] if shape is None else shape
        self.shapes |= dict.fromkeys(names, tuple(map(int, shape)))
        return names[0] if outputs == 1 else names

    def with_axes(self, kind, x, axes, since, **rest):
        if self.opset >= since:
            return self.op(kind, x, self.const(axes), **rest)
        return self.op(kind, x, axes=list(map(int, axes)), **rest)

    def transpose(self, x, perm):
        shape = [self.shapes[x][axis] for axis in perm]
        return self.op("Transpose", x, perm=list(map(int, perm)), shape=shape)

    def quantized(self, x, axis=None):
        size = () if axis is None else (self.shapes[x][axis],)
        scale = self.const(self.rng.uniform(0.03, 0.06, size), np.float32)
        settings = scale, self.const(np.zeros(size), np.int8)
        attrs = {} if axis is None else {"axis": axis}
        q = self.op("QuantizeLinear", x, *settings, **attrs)
        return self.op("DequantizeLinear", q, *settings, **attrs)

    def conv(self, x, channels, size=3):
        """As a converter from NHWC writes it."""
        x = self.transpose(x, (0, 3, 1, 2))
        batch, depth, *space = self.shapes[x]
        w, shape = self.weight(channels, depth, size, size), (batch, channels, *space)
        y = self.op("Conv", x, w, pads=[size // 2] * 4, shape=shape)
        return self.transpose(y, (0, 2, 3, 1))

    def model(self, *outputs):
        results = [
            helper.make_tensor_value_info(name, 1, [None] * len(self.shapes[name]))
            for name in outputs
        ]
        graph = helper.make_graph(self.nodes, "g", self.inputs, results, self.constants)
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=9)


def rewritten(network, outputs, *passes):
    """The model after the passes, which must be valid, equal, and a fixed point."""
    source, manager = network.model(*outputs), Manager()
    for kind in passes:
        manager.register_pass(kind)
    model = from_proto(source)
    manager.run_passes(model)
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    for old, new in zip(
        run_plainly(source, network.feeds), run_plainly(result, network.feeds), strict=True
    ):
        np.testing.assert_allclose(new, old, rtol=1e-4, atol=1e-4, strict=True)
    if len(passes) == 1 and not issubclass(passes[0], Composite):
        assert not manager.run_passes(model)
    return model


def random_region(seed):
    """A network of layout-free operators and Transposes, and its outputs."""
    net = Network(seed, opset=(11, 13, 18, 21)[seed % 4])
    rng = net.rng
    shape = rng.integers(1, 5, rng.integers(2, 5))
    perm = rng.permutation(len(shape))
    dynamic = [axis for axis in range(len(shape)) if rng.random() < 0.2]
    values = [net.transpose(net.input(*shape, dynamic=dynamic), perm)]
    for _ in range(rng.integers(1, 9)):
        x = values[-1] if rng.random() < 0.7 else values[rng.integers(len(values))]
        if net.shapes[x]:
            values.append(_random_step(net, x, values, perm))
    read = {name for node in net.nodes for name in node.input}
    outputs = []
    for x in values:
        if x not in read or rng.random() < 0.1:
            rank = len(net.shapes[x])
            back = np.argsort(perm) if rank == len(perm) else rng.permutation(rank)
            outputs.append(net.transpose(x, back) if rank and rng.random() < 0.8 else x)
    return net, outputs


def _random_step(net, x, values, perm):
    rng, shape = net.rng, net.shapes[x]
    rank = len(shape)
    axis = int(rng.integers(-rank, rank))
    size = shape[axis]

    def sized(*sizes):
        return (*shape[: axis % rank], *sizes, *shape[axis % rank + 1 :])

    def partner():
        """A constant, an input or an earlier value that broadcasts to x."""
        small = [dim if rng.random() < 0.6 else 1 for dim in shape[rng.integers(rank + 1) :]]
        match rng.integers(4):
            case 0:
                return net.weight(*small)
            case 1:
                return net.input(*small)
            case 2 if rank == len(perm):
                return net.transpose(net.input(*np.take(shape, np.argsort(perm))), perm)
        fitting = [
            value
            for value in values
            if len(net.shapes[value]) <= rank
            and all(a in (1, b) for a, b in zip(net.shapes[value][::-1], shape[::-1], strict=False))
        ]
        return fitting[rng.integers(len(fitting))]

    keep = int(rng.integers(2))
    match rng.integers(20):
        case 0:
            return net.op("Concat", x, net.op("Tanh", x), axis=axis, shape=sized(2 * size))
        case 1 if size % 2 == 0:
            count = {"num_outputs": 2} if net.opset >= 18 else {}
            halves = net.op("Split", x, axis=axis, outputs=2, shape=sized(size // 2), **count)
            return net.op("Sub", *halves)
        case 2 if size > 1:
            bounds = [net.const([number], np.int32) for number in (1, 9, axis)]
            return net.op("Slice", x, *bounds, shape=sized(size - 1))
        case 3:
            pads = rng.integers(0, 2, (2, rank))
            return net.op("Pad", x, net.const(pads.ravel()), shape=shape + pads.sum(0))
        case 4:
            repeats = rng.integers(1, 3, rank)
            return net.op("Tile", x, net.const(repeats), shape=shape * repeats)
        case 5:
            index, result = ([0, -1], sized(2)) if keep else (-1, sized())
            return net.op("Gather", x, net.const(index), axis=axis, shape=result)
        case 6 | 7:
            kind, result = rng.choice(["ReduceMean", "ReduceMax"]), sized(*[1] * keep)
            return net.with_axes(kind, x, [axis], 18, keepdims=keep, shape=result)
        case 8:
            y = net.op("ArgMax", x, axis=axis, keepdims=keep, shape=sized(*[1] * keep))
            return net.op("Cast", y, to=1)
        case 9:
            return net.op("TopK", x, net.const([1]), axis=axis, outputs=2, shape=sized(1))[0]
        case 10 if size == 1:
            return net.with_axes("Squeeze", x, [axis], 13, shape=sized())
        case 11:
            return net.with_axes("Unsqueeze", x, [axis % rank], 13, shape=sized(1, size))
        case 12:
            return net.quantized(x, axis if keep and net.opset >= 13 else None)
        case 13:
            return net.op("Softmax", x, axis=axis)
        case 14:
            scales = rng.integers(1, 3, rank)
            roi, factors = net.const([], np.float32), net.const(scales, np.float32)
            return net.op("Resize", x, roi, factors, shape=shape * scales)
        case 15:
            return net.transpose(x, rng.permutation(rank))
        case 16:
            return net.op("Where", net.op("Less", x, partner()), x, partner(), shape=shape)
    return net.op(rng.choice(["Add", "Mul", "PRelu", "Max"]), x, partner())


def random_run(seed):
    """A chain of views, Transposes and elementwise nodes on 24 elements, and its output."""
    net = Network(seed)
    rng = net.rng

    def some_shape():
        shape = [1] * rng.integers(1, 5)
        for factor in (2, 2, 2, 3):
            shape[rng.integers(len(shape))] *= factor
        return shape

    x = net.input(*some_shape(), dynamic=[0] * (seed % 2))
    for kind in rng.choice(["view", "transpose", "add"], rng.integers(2, 8), p=[0.45, 0.4, 0.15]):
        old = net.shapes[x]
        if kind == "view":
            shape = some_shape()
            x = net.op("Reshape", x, net.const([-1, *shape[1:]]), shape=shape)
        elif kind == "transpose":
            x = net.transpose(x, rng.permutation(len(old)))
        else:
            x = net.op("Add", x, net.weight(*[rng.choice([1, size]) for size in old]))
    return net, [x]
