"""Converting a model from some element types to others."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from graphmill.ir import DType, Graph, Node
from graphmill.passes import ModelPass, PassProperty, PassSpecError, Relation, register
from graphmill.passes.precision.interface import Retyped, RetypedInterface
from graphmill.passes.precision.retyping import Retyping
from graphmill.passes.quantization.selection import is_excluded

_Name = Literal["float64", "float32", "float16", "bfloat16", "int64", "int32"]
_CONVERSIONS: dict[tuple[_Name, _Name], tuple[DType, DType]] = {
    ("float64", "float32"): (DType.DOUBLE, DType.FLOAT),
    ("float16", "float32"): (DType.FLOAT16, DType.FLOAT),
    ("bfloat16", "float32"): (DType.BFLOAT16, DType.FLOAT),
    ("float32", "float16"): (DType.FLOAT, DType.FLOAT16),
    ("int64", "int32"): (DType.INT64, DType.INT32),
}


@register
@dataclass(kw_only=True)
class ConvertPrecision(ModelPass):
    """Compute in other element types: retype values, constants and type attributes.

    Nodes marked `keep_precision`, types that a schema fixes, sequences and operators without a
    kernel for the new type stay, behind Casts. Float constants saturate. An integer constant that
    does not fit is refused, unless it is a bound of a Slice. Nothing checks the values that a run
    computes: for float16, `convert-fp32-to-fp16` does.
    """

    properties = PassProperty.CHANGES_INTERFACE | PassProperty.CHANGE_DYNAMIC_STATE

    precisions: dict[_Name, _Name] = field(default_factory=lambda: {"float64": "float32"})
    """float64, float16 or bfloat16 to float32, float32 to float16, or int64 to int32."""
    keep_io_types: bool = True
    """False converts the model's inputs and outputs too, but for inputs with a default."""
    exclude: tuple[str, ...] = ()
    """Nodes that stay: patterns of names, or operator types."""

    def __post_init__(self) -> None:
        for source, target in self.precisions.items():
            if (source, target) not in _CONVERSIONS:
                known = ", ".join(f"{old} to {new}" for old, new in _CONVERSIONS)
                raise PassSpecError(f"{self.name} converts {known}; not {source} to {target}")
            if target in self.precisions:
                raise PassSpecError(f"{self.name} converts both to and from {target}; run it twice")

    def relation(self) -> Relation:
        return (Retyped if self.keep_io_types else RetypedInterface)(self._types())

    def run_on_model(self, model: Graph) -> bool:
        changed = False
        for source, target in self._types().items():
            changed |= Retyping(
                model, source, target, stays=self._stays, keep_io_types=self.keep_io_types, by=self
            ).apply()
        return changed

    def _types(self) -> dict[DType, DType]:
        return dict(_CONVERSIONS[pair] for pair in self.precisions.items())

    def _stays(self, node: Node) -> bool:
        is_kept = "keep_precision" in node.marks or is_excluded(node, self.exclude)
        return is_kept or self.transformation_callback(node)
