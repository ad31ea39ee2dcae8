"""The page's charts as data. CSS draws them: a plotting library takes 50 ms for each."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphmill.planning.results import ModelResult
from graphmill.reports import figures
from graphmill.reports.zoo import wording
from graphmill.reports.zoo.tables import passes_table

_BARS = 12
_STEPS = 40
_NOTABLE_TIME_SHARE = 0.05
_ERROR_DECADES = 9
"""From 1e-9, below what float32 can resolve, to an error as large as the output."""
_NOISE_DECADES = 6


@dataclass(frozen=True)
class Bar:
    label: str
    first: float
    text: str
    second: float = 0
    """Both lengths are shares of the chart's width."""
    second_text: str = ""
    note: str = ""


@dataclass(frozen=True)
class Chart:
    bars: Sequence[Bar]
    rest: int = 0
    """How many bars were left out."""


class _PassTotal(NamedTuple):
    name: str
    removed: int
    seconds: float
    note: str = ""


def operators(models: Iterable[ModelResult]) -> Chart:
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for model in models:
        before.update(model.operators_before)
        after.update(model.operators_after)
    most = before | after
    # A few fused operators say more than many that nothing touched.
    changed = sorted(most, key=lambda op: (before[op] == after[op], -most[op], op))
    fused = [op for op in changed if not before[op]][: _BARS // 3]
    shown = [op for op in changed if op not in fused][: _BARS - len(fused)] + fused
    scale = max(most.values(), default=0) or 1
    bars = [
        Bar(op, before[op] / scale, wording.counts(before[op], after[op]), after[op] / scale)
        for op in sorted(shown, key=lambda op: (-before[op], -after[op], op))
    ]
    return Chart(bars, len(most) - len(bars))


def passes_of_zoo(models: Iterable[ModelResult]) -> Chart:
    totals = (
        passes_table(models)
        .groupby("name")
        .agg(removed=("nodes_removed", "sum"), seconds=("seconds", "sum"))
    )
    columns = zip(totals.index, totals["removed"], totals["seconds"], strict=True)
    return _passes(
        [_PassTotal(name, int(removed), float(seconds)) for name, removed, seconds in columns]
    )


def passes_of_model(model: ModelResult) -> Chart:
    """In the order in which they ran. The quick ones that leave the count alone share one bar."""
    steps = [
        _PassTotal(step.name, removed or 0, step.seconds, "cached" if step.cached else "")
        for step, removed in zip(model.passes, wording.nodes_removed(model), strict=True)
    ]
    slow = _NOTABLE_TIME_SHARE * sum(step.seconds for step in steps)
    notable = [step for step in steps if step.removed or step.seconds > slow]
    quick = [step for step in steps if not (step.removed or step.seconds > slow)]
    shown = notable[:_STEPS]
    rest = len(notable) - len(shown)
    if len(quick) > 1:
        quick = [_PassTotal(f"{len(quick)} others", 0, sum(step.seconds for step in quick))]
    return Chart(_pass_bars(shown + quick), rest)


def rules(model: ModelResult) -> Chart:
    steps = {step.name for step in model.passes}
    fired = +Counter({name: rule.fired for name, rule in model.rules.items() if name not in steps})
    scale = max(fired.values(), default=1)
    bars = [Bar(name, count / scale, f"{count:,}") for name, count in fired.most_common(_BARS)]
    return Chart(bars, len(fired) - len(bars))


def output_errors(model: ModelResult) -> Chart:
    bars = [
        Bar(name, _logarithmic(error, _ERROR_DECADES), figures.error(error))
        for name, error in _largest(model.errors)
    ]
    return Chart(bars, len(model.errors) - len(bars))


def layer_noise(model: ModelResult) -> Chart:
    layers = model.low_precision.layers if model.low_precision else []
    noise = {layer.name: layer.noise for layer in layers if layer.noise and layer.noise > 0}
    kept = {layer.name for layer in layers if not layer.quantized}
    bars = [
        Bar(
            name,
            _logarithmic(power, _NOISE_DECADES),
            f"{10 * math.log10(power):.1f} dB",
            note="float" if name in kept else "",
        )
        for name, power in _largest(noise)
    ]
    return Chart(bars, len(noise) - len(bars))


def _passes(totals: list[_PassTotal]) -> Chart:
    nodes, seconds = _scales(totals)
    totals.sort(key=lambda total: -max(abs(total.removed) / nodes, total.seconds / seconds))
    shown = sorted(totals[:_BARS], key=lambda total: (-total.removed, -total.seconds))
    return Chart(_pass_bars(shown), len(totals) - len(shown))


def _pass_bars(totals: Sequence[_PassTotal]) -> list[Bar]:
    nodes, seconds = _scales(totals)
    return [
        Bar(
            total.name,
            max(total.removed, 0) / nodes,
            f"{-total.removed:+,}" if total.removed else "",
            total.seconds / seconds,
            wording.span(total.seconds),
            total.note,
        )
        for total in totals
    ]


def _scales(totals: Sequence[_PassTotal]) -> tuple[int, float]:
    return (
        max((abs(total.removed) for total in totals), default=0) or 1,
        max((total.seconds for total in totals), default=0) or 1,
    )


def _largest(values: Mapping[str, float]) -> list[tuple[str, float]]:
    """NaN is the worst of all."""
    ranked = sorted(values.items(), key=lambda item: (not math.isnan(item[1]), -item[1]))
    return ranked[:_BARS]


def _logarithmic(value: float, decades: int) -> float:
    if not math.isfinite(value):
        return 1
    return min(max(1 + math.log10(value) / decades, 0), 1) if value > 0 else 0
