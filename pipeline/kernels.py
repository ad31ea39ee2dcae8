"""Which heavy operators of a low-precision model run on integers, and why the others do not."""

from collections.abc import Mapping
from pathlib import Path

from graphmill.planning.results import KernelResult
from graphmill.runtime.executed import executed_layers

_BY_PRECISION = {
    "int8": "onnxruntime does not fuse it into an integer kernel",
    "int8-dynamic": "only products with constant weights are quantized",
    "int8-weights": "only weights are quantized",
    "int4-weights": "only weights are quantized",
    "fp16": "fp16 has no integers",
}
_SYMMETRIC = "onnxruntime fuses few symmetric layers on a CPU, for which --symmetric is not meant"


def explain_kernels(
    model: Path, precision: str, reasons: Mapping[str, str], *, symmetric: bool
) -> list[KernelResult]:
    """`reasons` are what the passes say of the layers, by name."""
    usual = _SYMMETRIC if symmetric else _BY_PRECISION[precision]
    return [
        KernelResult(
            name=run.name,
            kernel=run.kernel,
            integer=run.is_integer,
            reason=None if run.is_integer else reasons.get(run.name, usual),
        )
        for run in executed_layers(model)
    ]
