"""The low-precision stage, which starts from the verified float model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from graphmill.formats.onnx import data_files_of
from graphmill.ir import Const, DType, Graph, ModelError
from graphmill.passes.quantization.layers import PRODUCTS
from graphmill.passes.quantization.selection import exact_pattern, names_deciding_sizes
from graphmill.pipeline.budget import DEFAULT_SQNR, Budget, fewest_returned
from graphmill.pipeline.child import report
from graphmill.pipeline.kernels import explain_kernels
from graphmill.pipeline.precision_samples import SampleSets, choose_samples, require_samples
from graphmill.pipeline.recipe import mapping_steps, precision_steps
from graphmill.pipeline.stages import Runner, run_steps, settings_of, warn
from graphmill.planning.options import Options
from graphmill.planning.results import LayerResult, ModelResult, PassResult, PrecisionResult, Status
from graphmill.runtime.accuracy import EXACT, Accuracy, Metric, Yardstick
from graphmill.runtime.errors import RunError, SampleError
from graphmill.runtime.interface import Interface
from graphmill.runtime.reference import MIN_SQNR
from graphmill.runtime.samples.calibration import Stored
from graphmill.runtime.session import CPU
from graphmill.runtime.subject import Subject

_SLOWER = 1.1
"""Latency moves by about a tenth between runs."""
_RETURNED = "returned to float to meet the accuracy budget"
_QUANTIZED = "the model is quantized already, so {} is not applied"
_INTEGER_OPERATORS = ("Quantize", "Dequantize", "QLinear", "QGemm", "Integer", "MatMulNBits")
"""Parts of the names of the operators that only a quantized model has."""


@dataclass(frozen=True, kw_only=True)
class Materials:
    """What the stage needs besides the options."""

    float_model: Path
    write: Callable[[Graph], Path]
    """The last graph that it gets is the one to publish."""
    calibration: Sequence[Stored]
    inputs: Sequence[Stored]
    threads: int
    metric: Metric | None = None
    max_drop: float = 0


@dataclass
class _Trial:
    returned: tuple[str, ...]
    result: ModelResult
    """The float stage's, with this trial's steps added."""
    path: Path
    layers: list[LayerResult]
    reasons: dict[str, str]
    """Why layers run in float, by name."""

    @property
    def quantized(self) -> list[LayerResult]:
        return [layer for layer in self.layers if layer.quantized]


def lower_precision(
    runner: Runner, options: Options, materials: Materials, result: ModelResult
) -> None:
    """The runner has its bookmark at the float model, which `result` describes so far."""
    # NumPy would take every core in every worker, and its threads spin while they wait.
    with threadpool_limits(materials.threads):
        _Stage(runner, options, materials, result).run()


class _Stage:
    _samples: SampleSets
    _latest: _Trial

    def __init__(
        self, runner: Runner, options: Options, materials: Materials, result: ModelResult
    ) -> None:
        self._runner = runner
        self._options = options
        self._materials = materials
        self._result = result
        self._float = Subject.read(materials.float_model)
        self._was_quantized = any(
            part in operator for operator in result.operators_after for part in _INTEGER_OPERATORS
        )
        self._measured: dict[frozenset[str], Accuracy] = {}

    def run(self) -> None:
        options, materials, precision = self._options, self._materials, self._options.precision
        if self._was_quantized and precision != "int8":
            self._keep_float(_QUANTIZED.format(precision))
            return
        if not self._was_quantized:
            name = Path(self._result.name).stem
            require_samples(options, name, materials.calibration)
        self._samples = choose_samples(
            self._float,
            options,
            materials.calibration,
            materials.inputs,
            calibrates=not self._was_quantized,
        )
        first = self._build(())
        if not first.quantized and not self._was_quantized:
            self._give_up(first.layers)
            return
        yardstick = self._yardstick() if options.verify else None
        chosen = self._within_budget(first, yardstick) if yardstick else first
        if chosen is not None:
            self._finish(chosen, yardstick)

    def _give_up(self, layers: Sequence[LayerResult]) -> None:
        precision, why = self._options.precision, _commonest_reason(layers)
        graph = self._float.graph
        products = [node for node in graph.walk() if node.op in PRODUCTS]
        types = {v.dtype for node in products for v in node.operands if isinstance(v, Const)}
        others = [
            dtype for dtype in (DType.FLOAT16, DType.BFLOAT16, DType.DOUBLE) if dtype in types
        ]
        if _has_int8_weights(graph):
            self._keep_float(_QUANTIZED.format(precision))
        elif precision == "fp16" and DType.FLOAT16 in types:
            self._keep_float("the model is float16 already")
        elif others and DType.FLOAT not in types:
            passes = f"convert-precision:precisions={{{others[0].numpy}: float32}}"
            problem = f"{precision} takes float32, but the model computes in {others[0].numpy}"
            advice = f"convert it with --passes '{passes},common-optimizations'"
            if precision != "fp16":
                raise ModelError(f"{problem}; {advice}")
            self._keep_float(f"{problem}, so it stays as it is; {advice}")
        elif precision == "fp16":
            self._keep_float(f"nothing can safely become float16 ({why}), so it stays float32")
        else:
            raise ModelError(f"{precision} leaves nothing quantized: {why}")

    def _build(self, returned: Sequence[str]) -> _Trial:
        patterns = [exact_pattern(name) for name in returned]
        steps = precision_steps(self._options, quantized=self._was_quantized, returned=patterns)
        result = self._result.model_copy(deep=True)
        self._runner.resume(self._samples.calibrating)
        run_steps(self._runner, steps, result)
        report("serialize")
        path = self._runner.export(self._materials.write)
        steps_done = result.passes[len(self._result.passes) :]
        layers = [LayerResult.model_validate(entry) for entry in _take(steps_done, "layers")]
        for layer in layers:
            layer.reason = _RETURNED if layer.name in returned else layer.reason or None
        reasons = {e["name"]: e.get("reason") for e in _take(steps_done, "lower-quantization")}
        reasons |= {layer.name: layer.reason for layer in layers if layer.reason}
        known = {name: reason for name, reason in reasons.items() if reason}
        self._latest = _Trial(tuple(returned), result, path, layers, known)
        return self._latest

    def _keep_float(self, why: str) -> None:
        self._runner.resume(())
        for step in mapping_steps(self._options):
            self._runner.run_step(step)
        self._runner.export(self._materials.write)
        warn(self._result, [why])

    def _yardstick(self) -> Yardstick | None:
        report("verify")
        settings = settings_of(self._options, self._materials.threads)
        try:
            return Yardstick(self._float, self._samples.measuring, settings, self._materials.metric)
        except (RunError, SampleError) as error:
            if isinstance(error, SampleError) and self._materials.calibration:
                raise
            reason = f"the accuracy is not measured, since the float model fails: {error}"
        if self._options.strict:
            raise ModelError(f"not verified, which --strict refuses: {reason}")
        self._result.status, self._result.reason = Status.UNVERIFIED, reason
        return None

    def _measure(self, returned: Sequence[str], yardstick: Yardstick) -> Accuracy:
        if (key := frozenset(returned)) not in self._measured:
            path = self._trial(returned).path
            report("verify")
            self._measured[key] = self._runner.perform(
                "verify", lambda: self._check(path, yardstick)
            )
        return self._measured[key]

    def _trial(self, returned: Sequence[str]) -> _Trial:
        """Only the latest trial's file is kept."""
        return self._latest if self._latest.returned == tuple(returned) else self._build(returned)

    def _check(self, path: Path, yardstick: Yardstick) -> Accuracy:
        model, what = Subject.read(path), f"the {self._options.precision} model"
        if (fault := model.checker_fault) and not self._float.checker_fault:
            raise ModelError(f"{what} fails ONNX's checker: {fault}")
        if fault := Interface.of(self._float.graph).fault(Interface.of(model.graph)):
            raise ModelError(f"in {what}, {fault}")
        try:
            return yardstick.measure(model)
        except RunError as error:
            raise ModelError(f"{what} does not run: {error}") from error

    def _within_budget(self, first: _Trial, yardstick: Yardstick) -> _Trial | None:
        """None if it is the float model that gets published."""
        limit, precision = self._options.min_sqnr, self._options.precision
        if limit is None and self._materials.metric is None:
            limit = MIN_SQNR if self._was_quantized else DEFAULT_SQNR
        budget = Budget(limit, yardstick.score, self._materials.max_drop)
        if not (miss := budget.miss(self._measure((), yardstick))):
            return first
        if self._was_quantized:
            raise ModelError(f"the lowered model misses its budget: {miss}")

        ranked = self._ranked(first.quantized, self._measure((), yardstick))
        returned = fewest_returned(
            ranked, lambda names: not budget.miss(self._measure(names, yardstick))
        )
        if len(returned) < len(ranked) and (trial := self._trial(returned)).quantized:
            count = f"{len(returned)} of {len(ranked)} layers"
            warn(trial.result, [f"{count} went back to float; before that, {miss}"])
            return trial
        problem = f"{precision} misses its budget: {miss}"
        if len(ranked) > 1:
            problem += f", and no part of its {len(ranked)} layers that was tried meets it"
        if precision != "fp16":
            advice = budget.advice(self._measure((), yardstick))
            raise ModelError(f"{problem}; {advice}, or choose another precision")
        self._keep_float(f"{problem}, so the model stays float32")
        return None

    def _ranked(self, layers: Sequence[LayerResult], accuracy: Accuracy) -> list[str]:
        """The worst first. Where an output changes its shape, the least error may be to blame."""
        first = names_deciding_sizes(self._float.graph) if accuracy.sqnr == -math.inf else set()
        ranked = sorted(layers, key=lambda layer: (layer.name not in first, -(layer.noise or 0)))
        return list(dict.fromkeys(layer.name for layer in ranked))

    def _finish(self, trial: _Trial, yardstick: Yardstick | None) -> None:
        result, precision = self._result, str(self._options.precision)
        for name in ("passes", "rules", "warnings", "operators_after", "nodes_after"):
            setattr(result, name, getattr(trial.result, name))
        warn(result, self._samples.warnings)
        result.low_precision = figures = PrecisionResult(
            precision=precision,
            size=_size(trial.path) / _size(self._materials.float_model),
            returned=list(trial.returned),
            layers=trial.layers,
        )
        if yardstick is None:
            if self._options.min_sqnr is not None:
                warn(result, ["--min-sqnr is not checked, since the accuracy is not measured"])
            return
        accuracy = self._measure(trial.returned, yardstick)
        result.max_error, figures.sqnr = accuracy.max_error, max(accuracy.sqnr, -EXACT)
        result.errors = accuracy.errors
        figures.samples, figures.held_out = len(self._samples.measuring), self._samples.held_out
        figures.metric_before, figures.metric_after = yardstick.score, accuracy.score
        report("measure")
        figures.latency = yardstick.latency(Subject.read(trial.path))
        if self._options.provider == CPU:
            figures.kernels = explain_kernels(
                trial.path, precision, trial.reasons, symmetric=self._options.symmetric
            )
        if figures.latency > _SLOWER:
            other = "its source" if self._was_quantized else "the float model"
            slower = f"takes {figures.latency:.1f} times as long as {other}"
            warn(result, [f"the {precision} model {slower} on this machine"])


def _take(steps: Sequence[PassResult], key: str) -> list[Any]:
    """A list of layers leaves the steps' results, since the stage reports it in its own form."""
    found = [step.results.pop(key, None) for step in steps]
    return [entry for entries in found if isinstance(entries, list) for entry in entries]


def _commonest_reason(layers: Sequence[LayerResult]) -> str:
    reasons = Counter(layer.reason for layer in layers)
    if not reasons:
        return "the model has no layer with float32 weights that it applies to"
    reason, count = reasons.most_common(1)[0]
    return f"{reason}, for {count} of {len(layers)} layers"


def _has_int8_weights(model: Graph) -> bool:
    """As `int8-weights` stores them, without any operator of quantization."""
    casts = [node.operands[0] for node in model.walk() if node.op == "Cast"]
    return any(isinstance(v, Const) and v.dtype is DType.INT8 and v.rank > 1 for v in casts)


def _size(model: Path) -> int:
    return sum((model.parent / name).stat().st_size for name in (model.name, *data_files_of(model)))
