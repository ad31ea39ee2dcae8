"""A model under verification: its serialized form, and the graph that was read from it."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from graphmill.formats.import_options import DEFAULT_IMPORT, ImportOptions
from graphmill.formats.onnx import write_model
from graphmill.formats.reading import is_onnx, read_source
from graphmill.ir import Const, DType, Graph, Node
from graphmill.ir.census import all_graphs, all_tensors
from graphmill.runtime.allowance import Allowance
from graphmill.runtime.data import Sample
from graphmill.runtime.errors import one_line
from graphmill.runtime.restating import UNCHECKED, for_checker, lies_oddly
from graphmill.runtime.seeding import Draw, find_draws, seed_draws
from graphmill.runtime.skeleton import read_skeleton

_QUANTIZERS = frozenset(
    {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
)
_COARSEST_FIRST = (DType.BFLOAT16, DType.FLOAT16, DType.FLOAT)


@dataclass(frozen=True)
class Subject:
    """The graph belongs to verification, which writes seeds into it."""

    serialized: Path | bytes
    graph: Graph

    @staticmethod
    def read(path: Path, options: ImportOptions = DEFAULT_IMPORT) -> Subject:
        """A runtime gets another format as a temporary export, which lacks the graph's marks."""
        graph = read_source(path, options, infer=False)
        if is_onnx(path):
            return Subject(path, graph)
        folder = tempfile.mkdtemp(prefix="graphmill-")
        subject = Subject(Path(folder, "model.onnx"), graph)
        remove = weakref.finalize(subject, shutil.rmtree, folder, ignore_errors=True)
        try:
            write_model(graph, Path(folder, "model.onnx"))
        except BaseException:
            remove()
            raise
        return subject

    def allowance(self, samples: Iterable[Sample] = ()) -> Allowance:
        held = self.serialized
        size = len(held) if isinstance(held, bytes) else held.stat().st_size
        return Allowance.of(max(size, self.graph.header.source_bytes), samples)

    @cached_property
    def checker_fault(self) -> str | None:
        """Why ONNX's full checker rejects the model, if it does."""
        if isinstance(model := self.serialized, bytes):
            return _checker_fault(model)
        # It would ask only for the size of the weights, and reading the graph has checked that.
        if (skeleton := read_skeleton(model, UNCHECKED)) and not _checker_fault(skeleton):
            return None
        fault = _checker_fault(model)
        return _checker_fault(for_checker(model)) if fault and lies_oddly(model) else fault

    @cached_property
    def draws(self) -> list[Draw]:
        """The random operators that the file leaves without a seed."""
        return find_draws(self.graph) if self.is_random else []

    @contextmanager
    def seeded(self, source: Sequence[Draw], seed: int) -> Iterator[Path | bytes]:
        """The model itself, or a copy whose random operators draw as those of its source do."""
        if not self.draws:
            yield self.serialized
            return
        seed_draws(self.draws, source, seed)
        with self.rewritten() as copy:
            yield copy

    @contextmanager
    def rewritten(self) -> Iterator[Path]:
        """A file of the graph as it is now."""
        with tempfile.TemporaryDirectory(prefix="graphmill-") as folder:
            yield write_model(self.graph, Path(folder, "model.onnx"))[-1]

    @cached_property
    def is_random(self) -> bool:
        return any(node.is_random for node in self._nodes)

    @cached_property
    def quantizes(self) -> bool:
        """Whether activations are rounded to a few bits at run time."""
        return any(
            node.op_type in _QUANTIZERS and not isinstance(node.input(0), Const)
            for node in self._nodes
        )

    @cached_property
    def precision(self) -> DType:
        """The coarsest float type that the model computes in."""
        # Scalars tell, not weights: those may only be stored in half precision.
        types = {tensor.dtype for tensor in all_tensors(self.graph) if tensor.size == 1}
        types |= {port.declared.dtype for port in self.graph.input_ports if port.declared}
        targets = {
            node.attrs.get("to")
            for node in self._nodes
            if node.op == "Cast" and not isinstance(node.input(0), Const)
        }
        return next((t for t in _COARSEST_FIRST if t in types or t in targets), DType.DOUBLE)

    @cached_property
    def _nodes(self) -> list[Node]:
        return [node for graph in all_graphs(self.graph) for node in graph.nodes()]


def _checker_fault(model: Path | bytes) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:  # Its C++ raises ValueError and RuntimeError besides its own.
        return one_line(error)
    return None
