"""Building a region anew in another layout. No value changes its meaning, so types stay true."""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, DType, Graph, Node, Tensor, Type, Value, editing
from graphmill.ir.builder import Builder, Parameter
from graphmill.passes import PassContext
from graphmill.passes.framework.avoiding import adds_avoided
from graphmill.passes.layout.rearrangement import Perm, compose, inverse, is_identity, permuted
from graphmill.passes.layout.sinking.frames import Axes, is_single, padding_of
from graphmill.passes.layout.sinking.regions import Move, Region, data_of
from graphmill.passes.layout.sinking.values import layouts, origin, stored
from graphmill.runtime.kernels import has_kernel


class Relayout(Builder):
    """Stages the new region. Only `apply` edits the graph, which it leaves unsorted."""

    def __init__(self, graph: Graph, region: Region) -> None:
        super().__init__(graph)
        self._region = region
        self._moved: dict[Value, tuple[Value, Perm]] = {}
        """For each output of the region, its successor and how that is transposed."""
        self._known: dict[Value, dict[Perm, Value]] = {}
        self._padded: dict[tuple[Value, Perm, Axes], Value] = {}
        self._successors: dict[Node, Node] = {}
        self._pairs: list[tuple[Value, Value]] = []
        self.growth = 0
        """The bytes of the constants that are now needed in two layouts."""
        for node, move in region.items():
            self._rebuild(node, move)
        for root in self._moved:
            for value, perm in layouts(root, self.graph):
                if self._is_read_outside(value):
                    self._pairs.append((value, self._in_layout(root, perm)))

    def is_runnable(self) -> bool:
        rebuilt = self._successors
        return all(has_kernel(node) for node in self.staged if node not in rebuilt)

    def adds_avoided(self) -> bool:
        """Transposes are left aside, since sinking is there to remove them."""
        added = [n for n in self.staged if n not in self._successors and n.op != "Transpose"]
        return adds_avoided(self.graph, added)

    def apply(self, context: PassContext, by: str) -> None:
        for constant in self.constants:
            constant.tensor = context.spill(constant.tensor)
        first = next(iter(self._region))
        results = [new for _, new in self._pairs]
        nodes = self.commit(results, before=first, hint=first.name or first.output.name)
        unnamed = {value for node in nodes for value in node.outputs}
        for node in nodes:
            old = self._successors.get(node)
            makers = [value.producer for value in node.operands if value.producer]
            editing.inherit(node, [old] if old else makers, by)
            if old is not None:
                self.graph.remove(node)
                self.graph.insert(node, before=old)
                node.doc, node.metadata = old.doc, dict(old.metadata)
                node.name, old.name = old.name or node.name, ""
        for value, new in self._pairs:
            if new in unnamed and not value.is_output:
                unnamed.remove(new)
                new.name, value.name, new.marks = value.name, new.name, dict(value.marks)
        ends = [value.producer for root in self._moved for value, _ in layouts(root, self.graph)]
        editing.substitute(self._pairs, by=by)
        editing.remove_dead(node for node in ends if node)

    def _is_read_outside(self, value: Value) -> bool:
        return value.is_output or any(
            user not in self._region
            or slot not in self._region[user].frame.inputs
            or is_single(value)
            for user, slot in value.uses
            if user.op != "Transpose" or user.graph is not self.graph
        )

    def _rebuild(self, node: Node, move: Move) -> None:
        inputs = list(node.inputs)
        for slot, value in data_of(node, move):
            padding = padding_of(move.frame, slot, value, move.perm)
            key = value, move.input_order(slot), padding
            if key not in self._padded:
                self._padded[key] = self._arranged(*key)
            inputs[slot] = self._padded[key]
        settings = {**node.attrs, **self._settings(node, move)}
        new = self.node_with_outputs(len(node.outputs), node.op, *inputs, **settings)
        self._successors[new] = node
        for old, value in zip(node.outputs, new.outputs, strict=True):
            shape = permuted(old.shape or (), move.output_order)
            if (value.dtype, value.shape) != (old.dtype, shape):
                value.type = Type(old.dtype, shape)
            self._moved[old] = value, move.output_order

    def _settings(self, node: Node, move: Move) -> dict[str, Parameter]:
        place = inverse(move.perm)
        settings: dict[str, Parameter] = {}
        for name, axes in move.frame.axes.items():
            settings[name] = moved = [place[axis] for axis in axes]
            if node.op == "Slice" and (starts := node.input("starts")):
                settings[name] = self.const(moved, like=starts.dtype or DType.INT64)
            elif node.op not in ("Slice", "Pad", "Resize"):  # No other list follows their order.
                moved.sort()
        for name in move.frame.lists:
            index = [*move.perm, *(len(place) + axis for axis in move.perm if name == "pads")]
            if (value := node.input(name)) is None:
                settings[name] = [node.attrs[name][entry] for entry in index]
            elif isinstance(value, Const):
                settings[name] = self.const(Tensor.of(value.array()[index]), like=value)
            else:
                settings[name] = self.op.Gather(value, index)
        return settings

    def _arranged(self, value: Value, order: Perm, padding: Axes) -> Value:
        if (constant := stored(value)) is not None:
            stays = is_identity(order) and not padding
            return value if stays else self._weight(value, constant, order, padding)
        root, perm = origin(value, self.graph)
        value = self._in_layout(root, compose(perm, order))
        return self.op.Unsqueeze(value, axes=padding) if padding else value

    def _weight(self, value: Value, constant: Const, order: Perm, padding: Axes) -> Value:
        array = np.expand_dims(constant.array().transpose(order), padding)
        new = self.const(Tensor.of(array, constant.dtype), like=constant)
        users = (user for user, _ in constant.uses)
        if any(user not in self._region and user is not value.producer for user in users):
            self.growth += new.tensor.nbytes
        if value is constant or (node := value.producer) is None:
            return new
        settings = dict(node.attrs)
        if not is_single(node.operands[1]):
            places = [place for place in range(array.ndim) if place not in padding]
            settings["axis"] = places[order.index(node.attrs.int("axis", 1) % len(order))]
        dequantize = self.node(node.op, new, *node.inputs[1:], **settings)
        self._successors[dequantize] = node
        return dequantize.output

    def _in_layout(self, root: Value, wanted: Perm) -> Value:
        source, made = self._moved.get(root) or (root, tuple(range(len(wanted))))
        if is_single(root):
            return source
        if root not in self._known:
            existing = [] if root in self._moved else list(layouts(root, self.graph))[::-1]
            self._known[root] = {perm: value for value, perm in existing} | {made: source}
        known = self._known[root]
        if wanted not in known:
            known[wanted] = self.op.Transpose(source, perm=compose(inverse(made), wanted))
        return known[wanted]
