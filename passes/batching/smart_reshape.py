"""Freeing the shapes that a model has hard-coded, so that it takes inputs of other sizes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from graphmill.ir import Const, Declared, Graph, Node, Tensor
from graphmill.ir.dims import product, static
from graphmill.ir.inference import infer_shapes
from graphmill.passes import ModelPass, PassProperty, PassRefused, Relation, register
from graphmill.passes.batching.expansions import Expansions
from graphmill.passes.batching.resized import Resized
from graphmill.passes.interface.names import nearest
from graphmill.passes.interface.shapes import SetInputShapes, Size, proved_sizes


@register
@dataclass(kw_only=True)
class SmartReshape(ModelPass):
    """Free hard-coded targets, sizes and initial states, then give the inputs other shapes."""

    properties = PassProperty.CHANGES_INTERFACE

    shapes: dict[str, tuple[Size, ...]] = field(default_factory=dict)
    """For each input its new sizes: a number, or a name or `?` for a dynamic one."""

    def __post_init__(self) -> None:
        self.shapes = SetInputShapes(shapes=self.shapes).shapes

    def run_on_model(self, model: Graph) -> bool:
        ranks = {value.name: value.rank for value in model.inputs}
        for name, sizes in self.shapes.items():
            if name not in ranks:
                raise PassRefused(None, f'there is no input "{name}"; {nearest(name, [*ranks])}')
            if ranks[name] != len(sizes):
                raise PassRefused(None, f'input "{name}" does not have {len(sizes)} axes')
        nodes = [node for node in model.nodes() if not self.transformation_callback(node)]
        freed = self._free(model, nodes)
        if self.shapes:
            self._resize(model)
        return freed or bool(self.shapes)

    def _free(self, model: Graph, nodes: list[Node]) -> bool:
        expansions = Expansions(model, self)
        expanded = [node for node in nodes if expansions.free(node)]
        freed = [node for node in nodes if _free_reshape(node) or _free_resize(node)]
        return bool(expanded or freed)

    def _resize(self, model: Graph) -> None:
        model.set_inputs(
            replace(port, declared=replace(port.declared or Declared(), dims=self.shapes[name]))
            if (name := port.value.name) in self.shapes
            else port
            for port in model.input_ports
        )
        infer_shapes(model)
        for node in model.nodes():
            if node.op == "Reshape" and node.ints("shape") and node.operands[0].shape:
                given, made = product(node.operands[0].shape), static(node.output.shape)
                is_spelled = not {0, -1} & {*(node.ints("shape") or ())}
                if made is not None and is_spelled and given != product(made):
                    raise PassRefused(node, "its constant target does not fit the new shapes")
        for value in model.values():
            value.declared = None
        model.set_outputs(
            replace(port, declared=replace(port.declared, dims=proved_sizes(port.value)))
            if port.declared
            else port
            for port in model.output_ports
        )

    def relation(self) -> Relation:
        return Resized(self.shapes, lambda model: self._free(model, list(model.nodes())))


def _free_reshape(node: Node) -> bool:
    if node.op != "Reshape" or not isinstance(node.input(1), Const):
        return False
    shape, out = static(node.operands[0].shape), static(node.output.shape)
    if not shape or not out or 0 in out:
        return False
    if len(out) == 1:
        target = [-1]
    elif len(out) == 2 and any(n.op in ("MatMul", "Gemm") for n in node.output.users):
        target = [-1, out[1]]
    else:
        copied = 0
        while copied < min(len(shape), len(out)) and shape[copied] == out[copied]:
            copied += 1
        target = [*[0] * copied, *(node.ints("shape") or ())[copied:]]
        if copied == len(out) - 1:
            target[-1] = -1
    if tuple(target) == node.ints("shape"):
        return False
    node.set_attr("allowzero", None)
    _set_constant(node, 1, 1, Tensor.of(np.array(target, np.int64)))
    return True


def _free_resize(node: Node) -> bool:
    if node.op != "Resize" or not isinstance(node.input(3), Const) or node.has("axes"):
        return False
    shape, out = static(node.operands[0].shape), static(node.output.shape)
    if not shape or not out or 0 in shape or np.mod(out, shape).any():
        return False
    if node.attrs.string("keep_aspect_ratio_policy", "stretch") != "stretch":
        return False
    _set_constant(node, 3, 2, Tensor.of(np.divide(out, shape).astype(np.float32)))
    return True


def _set_constant(node: Node, old_slot: int, slot: int, tensor: Tensor) -> None:
    """The constant becomes the node's last input."""
    old = node.inputs[old_slot]
    node.set_inputs([*node.inputs[:slot], node.graph.constant(tensor, "sizes")])
    if old is not None and not old.is_used:
        old.graph.initializers.pop(old, None)
