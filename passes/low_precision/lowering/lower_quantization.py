"""The last step of the low-precision pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import JsonValue

from graphmill.ir import Const, DType, Graph, Node
from graphmill.ir.builder import NotExpressible
from graphmill.ir.fake_quantize import FAKE_QUANTIZE
from graphmill.passes import ModelPass, PassProperty, PassRefused, register
from graphmill.passes.low_precision.lowering import forms, loading
from graphmill.passes.low_precision.lowering.quantizers import (
    fold_quantize_linear,
    lower_fake_quantize,
    merge_equal_quantizers,
)
from graphmill.passes.low_precision.lowering.signedness import convert_activations, convert_weights
from graphmill.passes.low_precision.lowering.units import (
    MustStayFloat,
    StaysFloat,
    Unit,
    dequantized,
    find_quantizer,
    find_unit,
)
from graphmill.passes.low_precision.toolkit.attributes import disabled_reason, is_disabled
from graphmill.passes.low_precision.toolkit.constants import is_zero_const
from graphmill.passes.low_precision.toolkit.dequantization import Dequantization
from graphmill.passes.low_precision.toolkit.layers import WEIGHTED_OPS
from graphmill.passes.quantization.selection import layer_name

Form = Literal["qdq", "qoperator", "integer"]

_FORMS_OF_KERNELS = {
    "QLinearConv": "qoperator",
    "QLinearMatMul": "qoperator",
    "ConvInteger": "integer",
    "MatMulInteger": "integer",
}


@register
@dataclass(kw_only=True)
class LowerQuantization(ModelPass):
    """Write a quantized graph as standard ONNX whose products run on integers and cannot saturate.

    Its result lists each convolution and matrix product: its `name`, its `op`, whether it runs on
    integers (`integer`), and then its `form`, or else the `reason`.
    """

    properties: ClassVar[PassProperty] = PassProperty.ESSENTIAL

    form: Form = "qdq"
    """`qdq` keeps float operators between DequantizeLinear and QuantizeLinear, `qoperator` writes
    QLinearConv and QLinearMatMul, and `integer` ConvInteger and MatMulInteger."""
    symmetric: bool = False
    """Write int8 with zero points of 0, as TensorRT needs, and not uint8 activations."""

    def run_on_model(self, model: Graph) -> bool:
        changed = self._lower_quantizers(model)
        changed |= self._choose_types(model)
        changed |= merge_equal_quantizers(model)
        layers: list[dict[str, JsonValue]] = []
        for node in list(model.walk()):
            if node.op in WEIGHTED_OPS or node.op in _FORMS_OF_KERNELS:
                layer: dict[str, JsonValue] = {"name": layer_name(node), "op": node.op}
                changed |= self._lower_layer(node, layer)
                layers.append(layer)
        integer = sum(bool(layer["integer"]) for layer in layers)
        summary = f"{integer} of {len(layers)} layers run on integers; --json lists them"
        self.context.recorder.report(self.name, [*layers], summary)
        for node in list(model.walk()):
            if node.is_live:
                changed |= self._make_safe(node)
        return changed

    def _lower_quantizers(self, model: Graph) -> bool:
        changed = False
        for node in list(model.walk()):
            if node.op == "QuantizeLinear":
                changed |= fold_quantize_linear(node, self.context)
            elif node.op == FAKE_QUANTIZE:
                try:
                    lower_fake_quantize(node, self.context, signed=self.symmetric)
                except NotExpressible as error:
                    raise PassRefused(
                        node, f"its quantization cannot be written: {error}"
                    ) from None
                changed = True
        return changed

    def _choose_types(self, model: Graph) -> bool:
        target = DType.INT8 if self.symmetric else DType.UINT8
        changed = convert_activations(model, target, self.context)
        for node in list(model.walk()):
            data = node.input(0) if node.op == "DequantizeLinear" else None
            if isinstance(data, Const) and data.dtype.bits == 8 and data.dtype is not target:
                # A constant on the left of a product is the kernel's activation.
                is_left = any(user.op in WEIGHTED_OPS and not at for user, at in node.output.uses)
                if data.dtype.is_integer and (self.symmetric or is_left):
                    changed |= convert_weights(data, node, self.context)
        if self.symmetric:
            _require_zero_points_of_0(model)
        return changed

    def _lower_layer(self, node: Node, layer: dict[str, JsonValue]) -> bool:
        """Adds to `layer` how the node runs. True if the graph has changed."""
        if form := _FORMS_OF_KERNELS.get(node.op) or ("qdq" if _is_dynamic(node) else None):
            layer |= {"integer": True, "form": form}
            return False
        try:
            unit = find_unit(node)
            if "keep_precision" in node.marks or self.transformation_callback(node):
                raise MustStayFloat("it is excluded")
            if is_disabled(node):
                raise MustStayFloat(disabled_reason(node) or "a restriction excludes it")
            form, changed = self._write(unit)
        except StaysFloat as reason:
            layer |= {"integer": False, "reason": str(reason)}
            fuses = isinstance(reason, MustStayFloat) or loading.would_quantize_weights(node)
            return fuses and loading.prevent_fusion(node)
        layer |= {"integer": True, "form": form}
        return changed

    def _write(self, unit: Unit) -> tuple[Form, bool]:
        node, note = unit.node, self.context.recorder.note
        # onnxruntime's ConvInteger takes one zero point for all weights.
        has_integer_form = node.op != "Conv" or not unit.w.zero_point.ndim
        try:
            quantizer = find_quantizer(unit)
        except MustStayFloat:
            if self.form == "qdq" or not has_integer_form:
                raise
            quantizer = None
        if self.form == "qoperator" and quantizer and _has_qoperator(unit):
            forms.write_qoperator(unit, quantizer, self.context)
            return "qoperator", True
        if self.form != "qdq" and has_integer_form:
            if self.form == "qoperator":
                note(
                    "some layers have the integer form: QLinear operators need a quantized output, "
                    "and QLinearMatMul has no bias"
                )
            if node.op == "Conv":
                note("ConvInteger is written, which onnxruntime runs slower than a float Conv")
            forms.write_integer(unit, self.context)
            return "integer", True
        if quantizer is None and not self.symmetric and loading.would_join_activation(unit):
            # As Q/DQ, onnxruntime would fuse the two into a float kernel.
            forms.write_integer(unit, self.context)
            return "integer", True
        _require_fusion(unit, quantizer)
        if loading.shield_from_sum(unit):
            unit = find_unit(node)
        return "qdq", forms.write_qdq(unit, quantizer)

    def _make_safe(self, node: Node) -> bool:
        if node.op == "QuantizeLinear":
            return loading.would_merge_pairs(node) and loading.prevent_fusion(node)
        if loading.prevent_fusion_per_axis(node):
            return True
        if (found := loading.saturating_weights(node)) is None:
            return False
        if not self.symmetric and convert_weights(*found, self.context):
            return True
        self.context.recorder.note("some int8 weights can saturate on x86 without VNNI")
        return False


def _is_dynamic(node: Node) -> bool:
    """Whether this is a MatMul on the integers of a DynamicQuantizeLinear."""
    x, w = node.operands[0].produced_by("DequantizeLinear"), dequantized(node.operands[1])
    if node.op != "MatMul" or x is None or w is None or w.data.dtype.bits != 8:
        return False
    return x.operands[0].produced_by("DynamicQuantizeLinear") is not None


def _has_qoperator(unit: Unit) -> bool:
    mixed = unit.x.data.dtype is DType.INT8 and unit.w.data.dtype is DType.UINT8
    return not mixed and (unit.node.op == "Conv" or unit.bias is None)


def _require_fusion(unit: Unit, quantizer: Dequantization | None) -> None:
    if unit.node.op == "Conv" and quantizer is None:
        raise StaysFloat("no quantizer follows it alone and directly")
    activations = [unit.x.data, *([quantizer.output] if quantizer else [])]
    if not all(map(loading.becomes_unsigned, activations)):
        raise StaysFloat("onnxruntime fuses int8 activations only within a lone Q/DQ pair")


def _require_zero_points_of_0(model: Graph) -> None:
    for node in model.walk():
        if node.op in ("QuantizeLinear", "DequantizeLinear"):
            zero_point = node.input(2)
            if zero_point and not is_zero_const(zero_point):
                raise PassRefused(
                    node,
                    "its interval is not symmetric, so its zero point cannot be 0; "
                    "quantize the float model with symmetric=true",
                )
