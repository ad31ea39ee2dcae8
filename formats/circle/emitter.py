"""What a builder writes to: one graph, with the values of one subgraph's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from graphmill.formats.circle import quantization
from graphmill.formats.circle.states import States
from graphmill.ir import Const, Declared, DType, Graph, ModelError, Node, Port, Type, Value
from graphmill.ir.builder import Builder, NotExpressible

if TYPE_CHECKING:
    from graphmill.formats.circle.reading import Operand, Operator, Subgraph
    from graphmill.formats.circle.registry import Registry

_CLIPS = {2: (-1, 1), 3: (0, 6)}


@dataclass
class Shared:
    """What all the emitters of one import have in common."""

    registry: Registry
    states: States
    warnings: list[str] = field(default_factory=list)
    constants: dict[Operand, Const] = field(default_factory=dict)


class Emitter(Builder):
    """Each value keeps the file's layout, and each tensor's value its stored type."""

    def __init__(self, graph: Graph, shared: Shared, hint: str = "") -> None:
        super().__init__(graph)
        self.shared = shared
        self.states = shared.states
        self._values: dict[Operand, Value] = {}
        self._names: dict[Value, str] = {}
        self._hint = hint
        self._place = ""

    # Reading an operator's inputs.

    def value(self, operand: Operand) -> Value:
        """A tensor as it is stored now."""
        if operand in self._values:
            return self._values[operand]
        if operand.is_variable:
            return self.states.read_tensor(operand)
        if operand not in self.shared.constants:
            assert operand.data is not None, "the reader checks that a producer comes first"
            constant = self.graph.constant(operand.data, operand.name or "const")
            self.shared.constants[operand] = constant
        return self.shared.constants[operand]

    def stored(self, node: Operator, slot: int) -> Value:
        return self.value(node.operand(slot))

    def input(self, node: Operator, slot: int) -> Value:
        """The real values of an input that is there."""
        return self.dequantize(self.stored(node, slot), node.operand(slot))

    def index(self, node: Operator, slot: int) -> Value:
        """Sizes, axes or indices, as the int64 that ONNX wants."""
        value = self.stored(node, slot)
        if isinstance(value, Const) and value.dtype is not DType.INT64:
            return self.const(value.array().astype(np.int64))
        return self.cast(value, DType.INT64)

    def variable(self, operand: Operand) -> Value:
        """The real values that an `is_variable` tensor holds now."""
        return self.dequantize(self.value(operand), operand)

    # Giving its results.

    def assign(self, operand: Operand, value: Value) -> None:
        """Update an `is_variable` tensor with real values."""
        self.enrol(operand, self.quantize(value, operand))

    def enrol(self, operand: Operand, stored: Value) -> None:
        """From here on, the tensor is this value."""
        if operand.is_variable:
            self._values.pop(operand, None)
            self.states.write_tensor(operand, stored)
            return
        self._values[operand] = stored
        if operand.name and (stored.producer in self.staged or stored in self.constants):
            self._names.setdefault(stored, operand.name)

    def warn(self, text: str) -> None:
        self.shared.warnings.append(f"{self._place}: {text}")

    # What many operators share.

    def dequantize(self, stored: Value, operand: Operand) -> Value:
        return quantization.dequantize(self, stored, operand)

    def quantize(self, real: Value, operand: Operand) -> Value:
        """The value in the tensor's type, quantized if that is."""
        return quantization.quantize(self, real, operand)

    def to_nchw(self, x: Value) -> Value:
        return self.op.Transpose(x, perm=[0, 3, 1, 2])

    def to_nhwc(self, x: Value) -> Value:
        return self.op.Transpose(x, perm=[0, 2, 3, 1])

    def activation(self, x: Value, code: int) -> Value:
        """A fused activation: 0 none, 1 RELU, 2 RELU_N1_TO_1, 3 RELU6, 4 TANH."""
        if code == 1:
            # onnxruntime has no Relu for most integer types.
            return self.op.Relu(x) if x.dtype.is_float else self.op.Max(x, 0)
        if code in _CLIPS:
            return self.op.Clip(x, *_CLIPS[code])
        return self.op.Tanh(x) if code == 4 else x

    # Nested graphs.

    def body(
        self,
        inputs: Sequence[Type | DType],
        build: Callable[..., Sequence[Value]],
        name: str = "body",
    ) -> Graph:
        """The graph of `build(inner, *inputs)`, which may also read the values of this one."""
        graph = Graph(self.graph.header, self.graph.fresh_name(f"{self._hint}_{name}"))
        # Until its node exists, a body needs some owner in order to find the main graph.
        graph.owner = Node(self.graph, "Identity")
        types = [Type(each) if isinstance(each, DType) else each for each in inputs]
        values = [Value(graph, graph.fresh_name(f"{graph.name}_input"), each) for each in types]
        graph.set_inputs(Port(value, _declared(value)) for value in values)
        inner = Emitter(graph, self.shared, graph.name)
        inner._place = self._place
        with inner.activate():
            results = build(inner, *values)
        # A Loop or Scan may return one value twice, or an outer one, only through a copy.
        outputs = [inner.op.Identity(value) for value in results]
        inner.flush()
        graph.set_outputs(Port(value, Declared(value.dtype)) for value in outputs)
        return graph

    def inline(self, subgraph: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        """Build a subgraph's operators here, from stored values to stored values."""
        self.flush()
        inner = Emitter(self.graph, self.shared)
        inner._values.update(zip(subgraph.inputs, inputs, strict=True))
        with inner.activate():
            for node in subgraph.operators:
                inner._emit(node)
        return [inner.value(operand) for operand in subgraph.outputs]

    def _emit(self, node: Operator) -> None:
        builder = self.shared.registry.find(node)
        assert builder is not None, "validation comes first"
        self._place = describe(node)
        # Converters join the names of all fused layers with ";", which would outweigh the weights.
        name = next((out.name for out in node.outputs if out.name), node.name.lower())
        self._hint = name.partition(";")[0]
        try:
            builder.emit(self, node)
        except NotExpressible as reason:
            raise ModelError(f"{node.file.path.name}: {self._place}: {reason}") from reason
        except (ValueError, IndexError) as error:
            # Validation had only the file's word for the ranks.
            for operand in filter(None, node.inputs):
                value = self._values.get(operand)
                if value is not None and value.rank not in (None, operand.rank):
                    fault = f"{operand} has rank {value.rank}, but the file records {operand.rank}"
                    raise ModelError(f"{node.file.path.name}: {self._place}: {fault}") from error
            raise
        self.flush()

    def flush(self) -> None:
        """Move all that is staged into the graph. The importer removes what stays unused."""
        staged = [value for node in self.staged for value in node.outputs]
        for node in self.commit([*staged, *self.constants], before=None, hint=self._hint):
            node.sources = (node.name,)
        for value, name in self._names.items():
            value.name = self.graph.fresh_name(name)
        self._names = {}


def describe(node: Operator) -> str:
    """How faults and warnings name an operator."""
    name = f'CUSTOM "{node.custom_name}"' if node.name == "CUSTOM" else node.name
    return f"subgraph {node.subgraph.index}, operator {node.index} ({name})"


def _declared(value: Value) -> Declared:
    if value.shape is None:
        return Declared(value.dtype)
    return Declared(value.dtype, tuple(d if isinstance(d, int) else None for d in value.shape))
