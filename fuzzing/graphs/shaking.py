"""A copy of a model whose arithmetic is off by a unit in the last place, anew on every run."""

from __future__ import annotations

import itertools
from random import Random
from typing import Any

import onnx
import onnx.inliner
from onnx import TensorProto, helper

from fuzzing.graphs.exporting import walk

_EPSILON = {
    TensorProto.FLOAT16: 2.0**-10,
    TensorProto.BFLOAT16: 2.0**-7,
    TensorProto.FLOAT: 2.0**-23,
    TensorProto.DOUBLE: 2.0**-52,
}
# The kernels of these take differences of numbers near 1, so their error is absolute.
_AROUND_ONE = """
    Sigmoid Tanh Erf Softplus Gelu Mish Swish Elu Selu Celu LogSoftmax HardSigmoid HardSwish
    ReduceLogSumExp LSTM GRU RNN Sin Cos
"""
_ARITHMETIC = """
    Add Sub Mul Div Pow Reciprocal Sqrt Exp Log Sum Mean Tan Sinh Cosh Asin Acos Atan Asinh Acosh
    Atanh Softsign LeakyRelu PRelu Softmax MatMul Gemm Einsum Conv ConvTranspose AveragePool
    GlobalAveragePool LpPool GlobalLpPool ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2
    ReduceSumSquare ReduceLogSum CumSum BatchNormalization InstanceNormalization
    LayerNormalization GroupNormalization RMSNormalization LpNormalization
    MeanVarianceNormalization LRN Attention RotaryEmbedding Resize Upsample QuantizeLinear
    DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QGemm QLinearAdd QLinearMul
    QLinearConcat QLinearWhere QLinearSigmoid QLinearLeakyRelu QLinearGlobalAveragePool
"""
_ABSOLUTE = set(_AROUND_ONE.split())
_ROUNDING = _ABSOLUTE | set(_ARITHMETIC.split())
_PARTLY_FLOAT32 = {"Attention", "GroupNormalization", "LayerNormalization", "RMSNormalization"}
"""Even for doubles: the scale of the first, and the statistics of the others."""
_INTEGER_PRODUCTS = {"ConvInteger", "MatMulInteger"}
_SIGN_OF_ZERO = {"Relu", "Clip", "Min", "Max", "Neg", "ReduceMin", "ReduceMax", "MaxPool"}
_ONLY_FIRST_OPERAND = {"Pow", "Resize", "Upsample"}


def shaken(model: onnx.ModelProto, late_zero_points: bool) -> onnx.ModelProto:
    """`late_zero_points` allows for arithmetic on levels before their zero point is taken off."""
    copy = onnx.shape_inference.infer_shapes(_inlined(model) if model.functions else model)
    opset = next(entry.version for entry in copy.opset_import if not entry.domain)
    _Shaker(opset, late_zero_points).graph(copy.graph)
    return copy


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's inliner ignores the defaults of attributes, so each call gets them first."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    defaults = {function.name: function.attribute_proto for function in copy.functions}
    for owner in (copy.graph, *copy.functions):
        for node in walk(owner.node):
            if node.domain and not node.attribute:
                node.attribute.extend(defaults.get(node.op_type, ()))
    return onnx.inliner.inline_local_functions(copy)


class _Shaker:
    def __init__(self, opset: int, late_zero_points: bool) -> None:
        self._opset, self._late_zero_points = opset, late_zero_points
        self._types: dict[str, int] = {}
        self._numbers = itertools.count()
        self._sums: set[str] = set()
        """The int32 results of products of levels."""
        self._levels: set[str] = set()
        """What quantizers give. A Cast of one begins a dequantization that is written out."""
        self._ranges: dict[str, str] = {}
        """For a dequantized value, the span of its levels."""
        self._nodes: list[onnx.NodeProto] = []

    def graph(self, graph: onnx.GraphProto) -> None:
        for info in (*graph.input, *graph.value_info, *graph.output):
            self._types[info.name] = info.type.tensor_type.elem_type
        self._types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        outer, ranges, self._nodes = self._nodes, dict(self._ranges), []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.graph(attribute.g)
            self._node(node)
        nodes, self._nodes, self._ranges = self._nodes, outer, ranges
        graph.CopyFrom(
            helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
        )

    def _node(self, node: onnx.NodeProto) -> None:
        first = next(iter(node.input), "")
        if node.op_type in _INTEGER_PRODUCTS or (
            node.op_type == "Add" and self._sums.intersection(node.input)
        ):
            self._sums.update(node.output)
        ends_integers = node.op_type == "Cast" and first in self._sums
        ends_integers |= node.op_type == "Cast" and self._late_zero_points and first in self._levels
        if node.op_type == "QuantizeLinear":
            self._levels.update(node.output)
        clips_levels = node.op_type in ("Clip", "Relu") and first in self._ranges
        rounds = (
            ends_integers or clips_levels or (node.op_type in _ROUNDING and not _only_copies(node))
        )
        rounds |= node.op_type == "Pad" and self._late_zero_points  # Its fill snaps to a level.
        shaken_operands = 1 if node.op_type in _ONLY_FIRST_OPERAND else len(node.input)
        for index, name in enumerate(node.input[: shaken_operands if rounds else 0]):
            if (kind := self._types.get(name)) in _EPSILON:
                node.input[index] = self._name()
                self._shake(name, node.input[index], kind, _precision(node, kind))
        self._nodes.append(node)
        for index, name in enumerate(node.output):
            kind = self._types.get(name)
            if kind in _EPSILON and (rounds or node.op_type in _SIGN_OF_ZERO):
                node.output[index] = self._name()
                terms = self._ranges[first] if clips_levels else self._cancelling_terms(node)
                if terms and (clips_levels or node.op_type == "DequantizeLinear"):
                    self._ranges[name] = terms
                self._shake(node.output[index], name, kind, _EPSILON[kind] * rounds, terms)

    def _cancelling_terms(self, node: onnx.NodeProto) -> str | None:
        """How large the numbers are whose difference the kernel gives, if it does."""
        op = self._op
        if node.op_type in _ABSOLUTE:
            return self._constant(1)
        if node.op_type == "Cast" and node.input[0] in self._levels:
            return self._constant(255)
        if node.op_type == "Cast":  # As Q and DQ around a float layer, the sum is no longer exact.
            return self._constant(255 * 255)
        if node.op_type == "DequantizeLinear" and self._late_zero_points:
            is_wide = self._types.get(node.input[0]) in (TensorProto.INT16, TensorProto.UINT16)
            return op("Mul", self._peak(node.input[1]), self._constant(65535 if is_wide else 255))
        if node.op_type != "InstanceNormalization":
            return None
        # It computes x * a + (b - mean * a), where a is the scale over the deviation.
        x = op("Cast", node.input[0], to=TensorProto.FLOAT)
        centred = op("Sub", x, op("GlobalAveragePool", x))
        variance = self._wide(op("GlobalAveragePool", op("Mul", centred, centred)))
        epsilon = next((a.f for a in node.attribute if a.name == "epsilon"), 1e-5)
        deviation = op("Sqrt", op("Add", variance, self._constant(epsilon)))
        return op("Mul", op("Div", self._wide(x), deviation), self._peak(node.input[1]))

    def _shake(
        self, source: str, target: str, kind: int, relative: float, terms: str | None = None
    ) -> None:
        op, x = self._op, self._wide(source)
        is_zero = self._wide(op("Not", op("Cast", x, to=TensorProto.BOOL)))
        # The sign of a computed zero may change, and with it that of 1 / 0.
        factor = op("Add", self._constant(1), op("Mul", is_zero, self._noise(x, 1000.0)))
        if relative:
            factor = op("Add", factor, self._noise(x, 1.5 * relative))
        y = op("Mul", x, factor)
        if terms:
            y = op("Add", y, op("Mul", terms, self._noise(x, relative)))
        self._nodes.append(helper.make_node("Cast", [y], [target], to=kind))

    def _noise(self, like: str, size: float) -> str:
        # The runtime's generator is linear, so seeds in a simple ratio would toss alike.
        op, seed = self._op, Random(next(self._numbers)).randrange(1, 1 << 24)
        if self._opset < 22:
            return op("RandomUniformLike", like, low=-size, high=size, seed=float(seed))
        # From there on the runtime lacks that kernel, so a Dropout tosses coins. Its first tosses,
        # and a few others, are alike on every run, so three later sets are multiplied.
        shape = op("Concat", op("Constant", value_ints=[5]), op("Shape", like), axis=0)
        one = self._constant(1)
        is_training = op("Cast", one, to=TensorProto.BOOL)
        signs = op("Sub", op("Dropout", op("Expand", one, shape), "", is_training, seed=seed), one)
        noise = self._constant(size)
        for row in (2, 3, 4):
            noise = op("Mul", noise, op("Gather", signs, op("Constant", value_int=row)))
        return noise

    def _peak(self, name: str) -> str:
        sizes = self._op("Abs", self._op("Cast", name, to=TensorProto.FLOAT))
        return self._wide(self._op("ReduceMax", sizes, keepdims=0))

    def _wide(self, name: str) -> str:
        return self._op("Cast", name, to=TensorProto.DOUBLE)

    def _constant(self, number: float) -> str:
        return self._op("Constant", value=helper.make_tensor("", TensorProto.DOUBLE, [], [number]))

    def _op(self, name: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(name, inputs, [result := self._name()], **attributes))
        return result

    def _name(self) -> str:
        return f"shaken{next(self._numbers)}"


def _precision(node: onnx.NodeProto, kind: int) -> float:
    """With which the node takes its operands."""
    if node.domain:  # The runtime's own integer kernels add zero points in float32.
        return 8 * _EPSILON[kind]
    if node.op_type in _PARTLY_FLOAT32:
        return max(_EPSILON[kind], _EPSILON[TensorProto.FLOAT])
    return _EPSILON[kind]


def _only_copies(node: onnx.NodeProto) -> bool:
    modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
    return node.op_type in ("Resize", "Upsample") and modes in ([], [b"nearest"])
