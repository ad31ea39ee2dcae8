"""How far rounding alone can move a model's outputs, measured on the source.

A fixed tolerance is too wide for most elements, and too narrow behind a cancellation or a Floor.
So the source runs many times, with the last bit of each operand and result of its arithmetic
shaken. An element may differ by a few times as much as it moves then, and otherwise not at all.
Whatever only moves, compares or selects elements is not shaken, and has to stay exact.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper

from fuzzing.graphs.values import Array
from fuzzing.judge import difference, layout_difference, run, session

RUNS = 64
MARGIN = 4
"""Runs find typical errors, not the worst."""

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
_SIGN_OF_ZERO = {"Relu", "Clip", "Min", "Max", "Neg", "ReduceMin", "ReduceMax", "MaxPool"}
_ONLY_FIRST_OPERAND = {"Pow", "Resize", "Upsample"}


class Leeway:
    """Compares results with those of a source. It shakes that only if they are not identical."""

    def __init__(self, source: onnx.ModelProto, samples: Sequence[dict[str, Array]]) -> None:
        self._source, self._samples = source, samples
        self._runs: dict[int, list[dict[str, Any]]] = {}
        self._session: Any = None

    def difference(self, sample: int, name: str, want: Any, got: Any) -> str | None:
        if difference(want, got, rtol=0, exact=True) is None:
            return None
        return _beyond(want, got, [outputs[name] for outputs in self._shaken(sample)])

    def _shaken(self, sample: int) -> list[dict[str, Any]]:
        self._session = self._session or session(shaken(self._source))
        if sample not in self._runs:
            self._runs[sample] = []
            for _ in range(RUNS):
                with suppress(Exception):  # A shaken size or index need not be valid.
                    self._runs[sample].append(run(self._session, self._samples[sample]))
        return self._runs[sample]


def _beyond(want: Any, got: Any, others: list[Any]) -> str | None:
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        others = [other for other in others if len(other) == len(want)]
        found = (_beyond(w, got[i], [o[i] for o in others]) for i, w in enumerate(want))
        return next(filter(None, found), None)
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        return difference(want, got, rtol=0)
    if found := layout_difference(want, got):
        is_unsteady = want.dtype == got.dtype and any(o.shape != want.shape for o in others)
        return None if is_unsteady else found
    runs = np.stack([want, *(other for other in others if other.shape == want.shape)])
    with np.errstate(all="ignore"):
        same = _equal(want, got)
        moves = ~_equal(runs, want)
        if want.dtype.kind in "fiu":
            spread = np.where(moves, _distance(runs, want), 0).max(axis=0)
            same |= moves.any(axis=0) & (_distance(got, want) <= MARGIN * spread)
        else:
            same |= moves.any(axis=0)
    if same.all():
        return None
    first = int(np.argmin(same))
    return f"has {got.flat[first]!s} at element {first}, not {want.flat[first]!s}"


def _equal(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _distance(a: Array, b: Array) -> Array:
    return np.nan_to_num(abs(a.astype(float) - b.astype(float)), nan=np.inf, posinf=np.inf)


def shaken(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose arithmetic is off by a unit in the last place, differently on every run."""
    inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
    copy = onnx.shape_inference.infer_shapes(inlined)
    _Shaker(next(entry.version for entry in copy.opset_import if not entry.domain)).graph(
        copy.graph
    )
    return copy


class _Shaker:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._types: dict[str, int] = {}
        self._numbers = itertools.count()

    def graph(self, graph: onnx.GraphProto) -> None:
        for info in (*graph.input, *graph.value_info, *graph.output):
            self._types[info.name] = info.type.tensor_type.elem_type
        self._types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.graph(attribute.g)
            rounds = node.op_type in _ROUNDING and not _only_copies(node)
            shaken_operands = 1 if node.op_type in _ONLY_FIRST_OPERAND else len(node.input)
            for index, name in enumerate(node.input[: shaken_operands if rounds else 0]):
                if (kind := self._types.get(name)) in _EPSILON:
                    node.input[index] = self._name()
                    nodes += self._shake(name, node.input[index], kind, _EPSILON[kind], 0)
            nodes.append(node)
            for index, name in enumerate(node.output):
                kind = self._types.get(name)
                if kind in _EPSILON and (rounds or node.op_type in _SIGN_OF_ZERO):
                    node.output[index] = self._name()
                    relative = _EPSILON[kind] * rounds
                    absolute = _EPSILON[kind] * (node.op_type in _ABSOLUTE)
                    nodes += self._shake(node.output[index], name, kind, relative, absolute)
        graph.CopyFrom(
            helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
        )

    def _name(self) -> str:
        return f"shaken{next(self._numbers)}"

    def _shake(
        self, source: str, target: str, kind: int, relative: float, absolute: float
    ) -> list[onnx.NodeProto]:
        nodes = []

        def op(name: str, *inputs: str, **attributes: Any) -> str:
            nodes.append(helper.make_node(name, inputs, [self._name()], **attributes))
            return str(nodes[-1].output[0])

        def constant(number: float) -> str:
            return op("Constant", value=helper.make_tensor("", TensorProto.DOUBLE, [], [number]))

        def noise(size: float) -> str:
            seed = next(self._numbers) * 7919 % 1_000_003
            if self._opset < 22:
                return op("RandomUniformLike", x, low=-size, high=size, seed=float(seed))
            # From there on the runtime lacks that kernel, so a Dropout tosses coins. Its first
            # tosses are alike on every run, so the last of three sets is taken.
            shape = op("Concat", op("Constant", value_ints=[3]), op("Shape", x), axis=0)
            is_training = op("Cast", constant(1), to=TensorProto.BOOL)
            kept = op("Dropout", op("Expand", constant(size), shape), "", is_training, seed=seed)
            return op("Sub", op("Gather", kept, op("Constant", value_int=2)), constant(size))

        x = op("Cast", source, to=TensorProto.DOUBLE)
        is_zero = op("Cast", op("Not", op("Cast", x, to=TensorProto.BOOL)), to=TensorProto.DOUBLE)
        # The sign of a computed zero may change, and with it that of 1 / 0.
        factor = op("Add", constant(1), op("Mul", is_zero, noise(1000.0)))
        y = op("Mul", x, op("Add", factor, noise(1.5 * relative)) if relative else factor)
        y = op("Add", y, noise(absolute)) if absolute else y
        return [*nodes, helper.make_node("Cast", [y], [target], to=kind)]


def _only_copies(node: onnx.NodeProto) -> bool:
    modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
    return node.op_type in ("Resize", "Upsample") and modes in ([], [b"nearest"])
