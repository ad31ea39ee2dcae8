"""Optimizing a model in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from graphmill.planning.options import Options, override
from graphmill.planning.results import ModelResult

if TYPE_CHECKING:
    from onnx import ModelProto

    from graphmill.runtime.data import Sample


def optimize_model(
    model: ModelProto,
    options: Options | None = None,
    *,
    samples: Sample | Iterable[Sample] = (),
    **overrides: object,
) -> tuple[ModelProto, ModelResult]:
    """The optimized model and what was measured. The given model is not changed.

    A sample maps input names to arrays; without any they are synthesized. Runs in this process,
    without Prefect. Raises ModelError if the model fails, and UsageError for a wrong option.
    """
    from onnx import ModelProto

    from graphmill.pipeline.memory import optimize_proto

    if not isinstance(model, ModelProto):
        raise TypeError(f"expected a ModelProto, not {type(model).__name__}; optimize takes paths")
    listed = [samples] if isinstance(samples, Mapping) else list(samples)
    if not all(isinstance(sample, Mapping) for sample in listed):
        raise TypeError('a sample maps input names to arrays, as in samples={"x": array}')
    return optimize_proto(model, override(options, overrides), listed)
