"""A run as two tables. Their columns and types are fixed, so that all runs read as one table."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime

import pandas as pd

from graphmill.planning.results import ModelResult, ZooResult
from graphmill.reports.zoo.wording import nodes_removed

FORMAT_VERSION = 1

_MODEL_FIELDS = {
    "status": "string",
    "reason": "string",
    "built_because": "string",
    "output": "string",
    "stale": "boolean",
    "known_failure": "string",
    "nodes_before": "Int64",
    "nodes_after": "Int64",
    "bytes_before": "Int64",
    "bytes_after": "Int64",
    "max_error": "Float64",
    "seconds": "Float64",
    "tasks_run": "Int64",
    "tasks_cached": "Int64",
}
_MODEL_COLUMNS = {
    "model": "string",
    **_MODEL_FIELDS,
    "precision": "string",
    "sqnr": "Float64",
    "latency_ms": "Float64",
    "peak_bytes": "Int64",
    "peak_assumed": "string",
    "peak_unsized": "Int64",
    "warnings": "Int64",
}
_PASS_COLUMNS = {
    "model": "string",
    "position": "Int64",
    "name": "string",
    "seconds": "Float64",
    "cached": "boolean",
    "changed": "boolean",
    "nodes_removed": "Int64",
    "nodes_after": "Int64",
    "fired": "Int64",
}


def models_table(result: ZooResult) -> pd.DataFrame:
    return _table(map(_model_row, result.models), _MODEL_COLUMNS)


def passes_table(models: Iterable[ModelResult]) -> pd.DataFrame:
    return _table((row for model in models for row in _pass_rows(model)), _PASS_COLUMNS)


def to_parquet(table: pd.DataFrame, started: datetime) -> bytes:
    run = pd.Series(started, index=table.index, dtype="datetime64[us, UTC]")
    stamped = table.assign(run=run, format_version=FORMAT_VERSION)
    return stamped.to_parquet(index=False, compression="zstd")


def _table(rows: Iterable[Sequence[object]], columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns)).astype(columns)


def _model_row(model: ModelResult) -> Sequence[object]:
    low, memory = model.low_precision, model.activations
    return (
        model.name,
        *(getattr(model, field) for field in _MODEL_FIELDS),
        low.precision if low else None,
        low.sqnr if low else None,
        model.latency.milliseconds if model.latency else None,
        memory.peak_bytes if memory else None,
        json.dumps(memory.assumed) if memory else None,
        memory.unsized if memory else None,
        len(model.warnings),
    )


def _pass_rows(model: ModelResult) -> Iterable[Sequence[object]]:
    for position, (step, removed) in enumerate(
        zip(model.passes, nodes_removed(model), strict=True)
    ):
        yield (
            model.name,
            position,
            step.name,
            step.seconds,
            step.cached,
            step.changed,
            removed,
            step.nodes_after,
            sum(step.fired.values()),
        )
