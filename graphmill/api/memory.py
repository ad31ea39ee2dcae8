"""Optimizing a model in memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options, override
from graphmill.planning.results import ModelResult

if TYPE_CHECKING:
    from onnx import ModelProto

    from graphmill.runtime.accuracy import Metric
    from graphmill.runtime.data import Sample


def optimize_model(
    model: ModelProto,
    options: Options | None = None,
    *,
    samples: Sample | Iterable[Sample] = (),
    calibration: Sample | Iterable[Sample] | str | os.PathLike[str] | None = None,
    metric: Metric | None = None,
    max_drop: float | None = None,
    **overrides: object,
) -> tuple[ModelProto, ModelResult]:
    """The optimized model and what was measured. The given model is not changed.

    A sample maps input names to arrays; without any they are synthesized. With a `precision`,
    `calibration` is samples or their folder, and the budget may be that `metric(run)` falls by at
    most `max_drop`. Runs in this process, without Prefect. Raises ModelError if the model fails,
    and UsageError for a wrong option.
    """
    from onnx import ModelProto

    from graphmill.pipeline.memory import optimize_proto

    if not isinstance(model, ModelProto):
        raise TypeError(f"expected a ModelProto, not {type(model).__name__}; optimize takes paths")
    if isinstance(calibration, str | os.PathLike):
        overrides["calibration"], calibration = calibration, None
    options = override(options, overrides)
    if not options.precision and (calibration is not None or metric):
        raise UsageError("calibration and metric have no effect without a precision; choose one")
    if options.max_size or options.max_latency:
        raise UsageError(
            "max_size and max_latency hold files back; use optimize, not optimize_model"
        )
    if (metric is None) != (max_drop is None):
        raise UsageError("metric and max_drop make a budget together; give both")
    if metric and not options.verify:
        raise UsageError("metric has no effect while verification is off; choose one")
    return optimize_proto(
        model,
        options,
        list(_each(samples, "samples")),
        calibration=() if calibration is None else _each(calibration, "calibration"),
        metric=metric,
        max_drop=max_drop or 0,
    )


def _each(samples: Sample | Iterable[Sample], keyword: str) -> Iterator[Sample]:
    for sample in [samples] if isinstance(samples, Mapping) else samples:
        if not isinstance(sample, Mapping):
            raise TypeError(f'a sample maps input names to arrays, as in {keyword}={{"x": array}}')
        yield sample
