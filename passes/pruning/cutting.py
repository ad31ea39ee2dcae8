"""The edits that take channels out of a node's constants."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from graphmill.ir import Array, Const, DType, Node, Tensor, Value
from graphmill.ir.editing import inherit, remove_dead, substitute
from graphmill.passes import PassContext
from graphmill.passes.pruning.channels import Channels, Flags
from graphmill.passes.pruning.constants import quantized_axis


class Cutter:
    """Never changes a constant, which may have other readers, but gives the node a new one."""

    def __init__(self, staying: Flags, context: PassContext, author: str) -> None:
        self._staying = staying
        self._context = context
        self._author = author
        self._copies: dict[Hashable, Const] = {}

    def kept(self, channels: Channels) -> Flags:
        return self._staying[channels.ids]

    def cut(self, node: Node, slot: int, kept: Mapping[int, Flags]) -> None:
        """Leave, on each of these axes of a stored input, the indices that are flagged."""
        kept = {axis: flags for axis, flags in kept.items() if not flags.all()}
        if kept and (value := node.input(slot)) is not None:
            self._set_input(node, slot, self._cut(value, kept, node))

    def put(self, node: Node, slot: int, numbers: ArrayLike, dtype: DType) -> None:
        old = node.input(slot)
        tensor = self._context.spill(Tensor.of(numbers, dtype))
        hint = old.name if old else f"{node.output.name}_bias"
        self._set_input(node, slot, node.graph.constant(tensor, hint))

    def add_after(self, node: Node, numbers: Array) -> None:
        graph, old = node.graph, node.output
        name = graph.fresh_name(f"{node.name or node.op_type}_Add")
        add = Node(graph, "Add", [old], outputs=[graph.fresh_name(f"{name}_output")], name=name)
        inherit(add, [node], self._author)
        graph.insert(add, before=node.next)
        self.put(add, 1, numbers, old.dtype)
        substitute([(old, add.output)], by=self._author)

    def _cut(self, value: Value, kept: Mapping[int, Flags], reader: Node) -> Value:
        if isinstance(value, Const):
            key = value, *((axis, flags.tobytes()) for axis, flags in sorted(kept.items()))
            if key not in self._copies or not self._copies[key].is_used:
                tensor = self._cut_tensor(value.tensor, kept)
                self._copies[key] = reader.graph.constant(tensor, value.name)
            return self._copies[key]
        old, graph = value.producer, reader.graph
        assert old is not None
        outputs, name = [graph.fresh_name(value.name)], graph.fresh_name(old.name or old.op_type)
        copy = Node(graph, old.op_type, old.inputs, old.attrs.entries, outputs, name=name)
        inherit(copy, [old], self._author)
        graph.insert(copy, before=reader)
        if (axis := quantized_axis(old)) is not None and axis in kept:
            for slot in (1, 2):
                self.cut(copy, slot, {0: kept[axis]})
        self.cut(copy, 0, kept)
        return copy.output

    def _cut_tensor(self, tensor: Tensor, kept: Mapping[int, Flags]) -> Tensor:
        def pieces() -> Iterator[Array]:
            for rows, piece in tensor.rows():
                for axis, flags in kept.items():
                    piece = np.compress(flags if axis else flags[rows], piece, axis)
                yield piece

        shape = [int(kept[n].sum()) if n in kept else size for n, size in enumerate(tensor.shape)]
        return self._context.collect(tensor.dtype, tuple(shape), pieces())

    def _set_input(self, node: Node, slot: int, value: Value) -> None:
        old = node.input(slot)
        node.set_input(slot, value)
        inherit(node, [], self._author)
        if old is not None and not old.is_used:
            remove_dead([old.producer] if old.producer else [])
            old.graph.initializers.pop(old, None)
