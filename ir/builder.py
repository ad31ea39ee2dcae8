"""Making new nodes, in whatever form the model's opset wants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike

from graphmill.ir.attributes import Attr, AttrValue
from graphmill.ir.dtypes import DType
from graphmill.ir.inference import refresh_node
from graphmill.ir.node import Node
from graphmill.ir.schemas import Schema, find_schema
from graphmill.ir.tensor import Tensor
from graphmill.ir.value import Const, Value

if TYPE_CHECKING:
    from graphmill.ir.graph import Graph

Operand: TypeAlias = Value | float | Sequence[int] | None
"""A number becomes a scalar of the type of the node's first value, and a list an int64 vector."""
Parameter: TypeAlias = "Value | AttrValue | None"

_SCALAR_PARAMETERS = {"min", "max", "value"}
_FLOAT_PARAMETERS = {"ratio", "roi", "scales"}


class NotExpressible(Exception):
    """The model's opset has no such operator, or no such form of it. The text is a fixed phrase."""


class MakeValue(Protocol):
    def __call__(self, *operands: Operand, **parameters: Parameter) -> Value: ...


class Operators:
    """`op.Conv(x, w, strides=[2, 2])` stages a node and returns its first output."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __getattr__(self, op: str) -> MakeValue:
        def make(*operands: Operand, **parameters: Parameter) -> Value:
            return self._builder.node(op, *operands, **parameters).output

        return make


class Builder:
    """Stages nodes and constants. They have types at once, and join the graph only on `commit`."""

    _active: ContextVar[Builder] = ContextVar("builder")

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.op = Operators(self)
        self.staged: dict[Node, None] = {}
        self.constants: dict[Const, None] = {}

    @classmethod
    def active(cls) -> Builder:
        return cls._active.get()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Let `x * y` on values stage its nodes here."""
        token = self._active.set(self)
        try:
            yield
        finally:
            self._active.reset(token)

    def const(self, values: ArrayLike | Tensor, *, like: Value | DType | None = None) -> Const:
        """Stage a constant with the element type of `like`, or else that of the values."""
        dtype = like.dtype if isinstance(like, Value) else like
        if dtype is DType.UNDEFINED:
            raise NotExpressible("element type is unknown")
        tensor = values if isinstance(values, Tensor) else self._tensor(values, dtype)
        hint = like.name if isinstance(like, Const) else ""
        constant = Const(self.graph.root, hint, tensor)
        self.constants[constant] = None
        return constant

    def _tensor(self, values: ArrayLike, dtype: DType | None) -> Tensor:
        return Tensor.of(values, dtype)

    def cast(self, value: Value, dtype: DType) -> Value:
        """The value in this type, behind a staged Cast if it has another."""
        if not dtype:
            raise NotExpressible("element type is unknown")
        return value if value.dtype is dtype else self.op.Cast(value, to=int(dtype))

    def node(self, op: str, /, *operands: Operand, **parameters: Parameter) -> Node:
        """Stage a node with one output. A parameter that is None is left out."""
        return self.node_with_outputs(1, op, *operands, **parameters)

    def node_with_outputs(
        self, outputs: int, op: str, /, *operands: Operand, **parameters: Parameter
    ) -> Node:
        domain, _, op_type = op.rpartition("::")
        schema = find_schema(op, self.graph.header.version_of(domain))
        if schema is None or schema.onnx.deprecated:
            raise NotExpressible(_needs(op, self.graph.header.version_of(domain)))
        like = next((operand for operand in operands if isinstance(operand, Value)), None)
        if op == "Where":
            like = next((value for value in operands[1:] if isinstance(value, Value)), None)
        inputs = [self._operand(operand, like) for operand in operands]
        attrs: dict[str, Attr] = {}
        for name, setting in parameters.items():
            if setting is None:
                continue
            if name in schema.attribute_kinds:
                attrs[name] = _attribute(schema, name, setting)
            elif name in schema.input_index:
                slot = schema.input_index[name]
                inputs += [None] * (slot + 1 - len(inputs))
                inputs[slot] = self._parameter(name, setting, like)
            else:
                raise NotExpressible(_needs(op, schema.since, name))
        while inputs and inputs[-1] is None:
            inputs.pop()
        # Until `commit` the names only say that no output is left out.
        node = Node(self.graph, op_type, inputs, attrs, ["?"] * outputs, domain=domain)
        refresh_node(node)
        self.staged[node] = None
        return node

    def _operand(self, operand: Operand, like: Value | None) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, Sequence):
            return self.const(np.array(operand, np.int64))
        return self.const(operand, like=None if like is None else like.dtype)

    def _parameter(self, name: str, setting: Parameter, like: Value | None) -> Value:
        if isinstance(setting, Value):
            return setting
        if name in _SCALAR_PARAMETERS and like is not None:
            return self.const(np.reshape(np.asarray(setting), ()), like=like.dtype)
        dtype = DType.FLOAT if name in _FLOAT_PARAMETERS else DType.INT64
        return self.const(np.asarray(setting), like=dtype)

    def needed(self, results: Sequence[Value]) -> tuple[list[Node], list[Const]]:
        """What is staged and leads to these values, in the order of staging."""
        wanted = set(results)
        nodes = []
        for node in reversed(self.staged):
            if not wanted.isdisjoint(node.outputs):
                nodes.append(node)
                wanted.update(node.reads())
        return nodes[::-1], [constant for constant in self.constants if constant in wanted]

    def commit(self, results: Sequence[Value], *, before: Node | None, hint: str) -> list[Node]:
        """Add what these values need to the graph, under fresh names, and return the new nodes."""
        nodes, constants = self.needed(results)
        for constant in constants:
            constant.name = self.graph.fresh_name(constant.name or f"{hint}_const")
            constant.graph.initializers[constant] = None
        for node in nodes:
            node.name = self.graph.fresh_name(f"{hint}_{node.op_type}")
            for value in node.outputs:
                value.name = self.graph.fresh_name(f"{node.name}_output")
            self.graph.insert(node, before)
            node.is_stale = False
        self.staged, self.constants = {}, {}
        return nodes


def _attribute(schema: Schema, name: str, setting: Value | AttrValue) -> Attr:
    kind = schema.attribute_kinds[name]
    if isinstance(setting, Value):
        known = setting.array().ravel().tolist() if isinstance(setting, Const) else setting.ints()
        if known is None:
            raise NotExpressible(f"{name} must be constant at this opset")
        setting = known
    if not kind.is_list and isinstance(setting, list | tuple):
        [setting] = setting
    if name == "axes" and schema.onnx.name == "Squeeze" and isinstance(setting, list | tuple):
        setting = sorted(setting)  # ONNX's checker relies on that below opset 11.
    try:
        with np.errstate(over="raise"):
            return Attr.of(setting, kind)
    except FloatingPointError:
        raise NotExpressible(f"{name} is too large for float32") from None


def _needs(op: str, version: int, parameter: str | None = None) -> str:
    for later in range(version + 1, onnx.defs.onnx_opset_version() + 1):
        schema = find_schema(op, later)
        if schema is None or schema.onnx.deprecated:
            continue
        if parameter is None or parameter in {*schema.attribute_kinds, *schema.input_index}:
            return f"needs opset {later}"
    return f"this opset has no {op}" + (f" with {parameter}" if parameter else "")
