"""A model under verification: its serialized form, and the graph that was read from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from graphmill.formats.onnx import read_model
from graphmill.ir import Const, DType, Graph, Node, Value
from graphmill.ir.census import all_graphs, all_tensors
from graphmill.runtime.errors import one_line

_QUANTIZERS = frozenset(
    {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
)
_COARSEST_FIRST = (DType.BFLOAT16, DType.FLOAT16, DType.FLOAT)


@dataclass(frozen=True)
class Subject:
    serialized: Path | bytes
    graph: Graph

    @staticmethod
    def read(path: Path) -> Subject:
        return Subject(path, read_model(path, infer=False))

    @cached_property
    def checker_fault(self) -> str | None:
        """Why ONNX's full checker rejects the model, if it does."""
        try:
            onnx.checker.check_model(self.serialized, full_check=True)
        except Exception as error:  # Its C++ raises ValueError and RuntimeError besides its own.
            return one_line(error)
        return None

    @cached_property
    def quantizes(self) -> bool:
        """Whether activations are rounded to a few bits at run time."""
        return any(
            node.op_type in _QUANTIZERS and not _is_weight(node.input(0)) for node in self.nodes
        )

    @cached_property
    def precision(self) -> DType:
        """The coarsest float type that the model computes in."""
        types = {tensor.dtype for tensor in all_tensors(self.graph) if tensor.size == 1}
        types |= {port.declared.dtype for port in self.graph.input_ports if port.declared}
        targets = {
            node.attrs.get("to")
            for node in self.nodes
            if node.op == "Cast" and not _is_weight(node.input(0))
        }
        return next((t for t in _COARSEST_FIRST if t in types or t in targets), DType.DOUBLE)

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for graph in all_graphs(self.graph) for node in graph.nodes()]


def _is_weight(value: Value | None) -> bool:
    return isinstance(value, Const)
