"""Which operators and types onnxruntime's CPU provider can run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from onnx.defs import OpSchema

from graphmill.ir import DType, Node
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.ir.schemas import find_schema, qualified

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

    def takes(self, ports: list[tuple[OpSchema.FormalParameter, str]]) -> bool:
        return all(
            name in self.types.get(port.type_str, self.types.get(port.name, [name]))
            for port, name in ports
        )


def has_kernel(node: Node) -> bool:
    """Whether ONNX allows the node's element types and the CPU provider has code for them.

    Types that are unknown, and values that are not tensors, are taken on trust.
    """
    inputs = tuple(value.dtype if value else DType.UNDEFINED for value in node.inputs)
    return _has_kernel(node.op, node.opset, inputs, tuple(value.dtype for value in node.outputs))


def has_operator(op: str, opset: int) -> bool:
    """Whether the CPU provider runs the operator, or else its successor, for any type."""
    schema = find_schema(op, opset)
    if schema is None or schema.onnx.deprecated or schema.has_function:
        return True
    return any(kernel.serves(schema.since) for kernel in _kernels()[op])


@cache
def _has_kernel(op: str, opset: int, inputs: tuple[DType, ...], outputs: tuple[DType, ...]) -> bool:
    schema = find_schema(op, opset)
    if schema is None:
        return False
    ports = [
        (formals[min(slot, len(formals) - 1)], f"tensor({dtype})")
        for formals, dtypes in ((schema.onnx.inputs, inputs), (schema.onnx.outputs, outputs))
        for slot, dtype in enumerate(dtypes)
        if dtype
    ]
    if any(name not in port.types for port, name in ports):
        return False
    if op == FAKE_QUANTIZE:  # It is written as other operators before anything runs.
        return True
    kernels = [kernel for kernel in _kernels()[op] if kernel.serves(schema.since)]
    # Where float16 has no kernel, the runtime computes in float32 between Casts of its own.
    widened = [(port, name.replace("(float16)", "(float)")) for port, name in ports]
    if any(kernel.takes(ports) or kernel.takes(widened) for kernel in kernels):
        return True
    # Without a kernel it expands the operator's function, whose parts all take the usual types.
    return schema.has_function and all(name in _USUAL_TYPES for _, name in widened)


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
