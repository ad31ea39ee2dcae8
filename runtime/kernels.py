"""Which operators and types onnxruntime's CPU provider can run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from onnx import FunctionProto
from onnx.defs import OpSchema

from graphmill.ir import DType, Node
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.schemas import Schema, find_schema, qualified

_Ports: TypeAlias = list[tuple[OpSchema.FormalParameter, str]]

_NO_END = 2**31 - 1
_USUAL_TYPES = ("tensor(float)", "tensor(int64)", "tensor(bool)")


@dataclass(frozen=True)
class _Kernel:
    first: int
    last: int
    types: dict[str, list[str]]
    """By the schema's type variable, or by the name of an input or output."""

    def serves(self, since: int) -> bool:
        # An open range was written before later versions of the operator, and covers none of them.
        return self.first == since or self.first < since <= self.last < _NO_END

    def takes(self, ports: _Ports) -> bool:
        return all(
            name in self.types.get(port.type_str, self.types.get(port.name, [name]))
            for port, name in ports
        )


def has_kernel(node: Node) -> bool:
    """Whether ONNX allows the node's element types and the CPU provider has code for them.

    Types that are unknown, and values that are not tensors, are taken on trust.
    """
    return _has_kernel(node.op, node.opset, *_dtypes(node)) and not _loses_strings(node)


def _loses_strings(node: Node) -> bool:
    """Of each row of strings that it picks, Gather copies only the first."""
    if node.op != "Gather" or (x := node.operands[0]).dtype is not DType.STRING:
        return False
    return not x.shape or any(
        size != 1 for size in x.shape[node.attrs.int("axis") % len(x.shape) + 1 :]
    )


def has_operator(op: str, opset: int) -> bool:
    """Whether the CPU provider runs the operator, or else its successor, for any type."""
    schema = find_schema(op, opset)
    if schema is None or schema.onnx.deprecated or op == "Constant":
        return True
    return any(kernel.serves(schema.since) for kernel in _kernels()[op]) or _expands(schema, opset)


def may_expand(node: Node) -> bool:
    """Whether the runtime has a function for the node, which may take even a rare type."""
    return node.schema is not None and _expands(node.schema, node.opset)


def computes_in_float32(node: Node) -> bool:
    """Whether the runtime puts Casts of its own around the node, for want of a float16 kernel."""
    schema = node.schema
    if schema is None or all(value.dtype is not DType.FLOAT16 for value in node.operands):
        return False
    ports = _ports(schema, *_dtypes(node))
    kernels = [kernel for kernel in _kernels()[node.op] if kernel.serves(schema.since)]
    if any(kernel.takes(ports) for kernel in kernels):
        return False
    return any(kernel.takes(_widened(ports)) for kernel in kernels)


def _dtypes(node: Node) -> tuple[tuple[DType, ...], tuple[DType, ...]]:
    inputs = tuple(value.dtype if value else DType.UNDEFINED for value in node.inputs)
    return inputs, tuple(value.dtype for value in node.outputs)


def _ports(schema: Schema, inputs: tuple[DType, ...], outputs: tuple[DType, ...]) -> _Ports:
    return [
        (formals[min(slot, len(formals) - 1)], f"tensor({dtype})")
        for formals, dtypes in ((schema.onnx.inputs, inputs), (schema.onnx.outputs, outputs))
        for slot, dtype in enumerate(dtypes)
        if dtype
    ]


def _widened(ports: _Ports) -> _Ports:
    return [(port, name.replace("(float16)", "(float)")) for port, name in ports]


def _expands(schema: Schema, opset: int) -> bool:
    """Whether the runtime can run the operator's function in its place.

    It takes a fixed body only while no operator in that has a newer version, as Swish's have in 25.
    """
    spec = schema.onnx
    if spec.name == "Bernoulli":
        return has_operator("RandomUniformLike", opset)
    written = max((v for v in spec.function_opset_versions if v <= opset), default=0)  # type: ignore[attr-defined]
    if not written:
        return any(v <= opset for v in spec.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
    body = FunctionProto.FromString(spec.get_function_with_opset_version(written))  # type: ignore[attr-defined]
    return all(
        getattr(find_schema(op, opset), "since", 0) <= written and has_operator(op, opset)
        for op in {node.op_type for node in body.node}
    )


@cache
def _has_kernel(op: str, opset: int, inputs: tuple[DType, ...], outputs: tuple[DType, ...]) -> bool:
    schema = find_schema(op, opset)
    if schema is None:
        return False
    ports = _ports(schema, inputs, outputs)
    if any(name not in port.types for port, name in ports):
        return False
    if op == FAKE_QUANTIZE:  # It is written as other operators before anything runs.
        return True
    kernels = [kernel for kernel in _kernels()[op] if kernel.serves(schema.since)]
    # Where float16 has no kernel, the runtime computes in float32 between Casts of its own.
    widened = _widened(ports)
    if any(kernel.takes(ports) or kernel.takes(widened) for kernel in kernels):
        return True
    # Without a kernel it expands the operator's function, whose parts all take the usual types.
    return _expands(schema, opset) and all(name in _USUAL_TYPES for _, name in widened)


@cache
def _kernels() -> dict[str, list[_Kernel]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            first, last = kernel.version_range
            op = qualified(kernel.domain, kernel.op_name)
            kernels[op].append(_Kernel(first, last, kernel.type_constraints))
    return kernels
