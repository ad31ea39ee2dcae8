"""Which heavy operators of a low-precision model run on integers, and why the others do not."""

from collections.abc import Sequence
from pathlib import Path

from graphmill.planning.results import KernelResult, LayerResult
from graphmill.runtime.executed import executed_layers


def explain_kernels(
    model: Path, precision: str, layers: Sequence[LayerResult]
) -> list[KernelResult]:
    by_name = {layer.name: layer for layer in layers}
    return [
        KernelResult(
            name=run.name,
            kernel=run.kernel,
            integer=run.is_integer,
            reason=None if run.is_integer else _why_float(precision, by_name.get(run.name)),
        )
        for run in executed_layers(model)
    ]


def _why_float(precision: str, layer: LayerResult | None) -> str:
    if layer and layer.reason:
        return layer.reason
    if precision == "fp16":
        return "fp16 has no integers"
    if precision.endswith("-weights"):
        return "only weights are quantized"
    return "onnxruntime has no integer kernel for it" if layer else "its operands are not quantized"
