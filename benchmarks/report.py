"""The results of a comparison, as Markdown tables and a plot."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.tools import PEERS, Cost


@dataclass
class Results:
    sources: dict[str, int]
    """The nodes of each model."""
    nodes: dict[str, dict[str, int | None]] = field(default_factory=lambda: defaultdict(dict))
    """By tool and model. None where the tool failed or its result is wrong."""
    costs: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    timings: dict[str, dict[str, tuple[float, float]]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    def left(self, tool: str, model: str) -> int:
        """A failure earns nothing: the model counts as it was."""
        nodes = self.nodes[tool][model]
        return self.sources[model] if nodes is None else nodes

    def total(self, tool: str) -> int:
        return sum(self.left(tool, model) for model in self.sources)


def markdown(results: Results) -> str:
    tools = list(results.nodes)
    nodes: list[list[object]] = [
        [model, count, *(_or_failed(results.nodes[tool][model]) for tool in tools)]
        for model, count in results.sources.items()
    ]
    nodes.append(["Total", sum(results.sources.values()), *map(results.total, tools)])
    costs = [
        [tool, f"{cost.seconds:.1f}", round(cost.peak_mb)] for tool, cost in results.costs.items()
    ]
    tables = [
        _table(["Nodes", "source", *tools], nodes),
        _table(["Whole folder", "Seconds", "Peak MB"], costs),
    ]
    if timings := results.timings:
        heads = [f"{tool}: {kind}" for tool in timings for kind in ("latency", "load")]
        ratios = [
            [model, *(cell for by_model in timings.values() for cell in _pair(by_model.get(model)))]
            for model in results.sources
        ]
        tables.append(_table(["Share of the source's time", *heads], ratios))
    return "\n".join(tables)


def plot(results: Results, path: Path) -> None:
    """For each model, the share of its nodes that each tool leaves."""
    import matplotlib
    from matplotlib.figure import Figure

    models = list(results.sources)
    figure = Figure(figsize=(8, 1.4 + 0.28 * len(models)), layout="constrained")
    axes = figure.subplots()
    peer_markers, own_markers = iter("sv^Dx"), iter("o*P")
    for tool in results.nodes:
        shares = [results.left(tool, model) / max(results.sources[model], 1) for model in models]
        if tool in PEERS:
            axes.scatter(shares, models, 22, "0.55", next(peer_markers), label=tool, zorder=2)
        else:
            axes.scatter(shares, models, 60, marker=next(own_markers), label=tool, zorder=3)
    axes.set(xlim=(0, None), xlabel="Nodes left, as a share of the source's")
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    # Names stay text, and the same results give the same file.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "graphmill", "text.parse_math": False}
    with matplotlib.rc_context(settings):
        figure.savefig(path, metadata={"Date": None})


def _or_failed(nodes: int | None) -> object:
    return "failed" if nodes is None else nodes


def _pair(ratios: tuple[float, float] | None) -> list[str]:
    return ["", ""] if ratios is None else [f"{ratio:.2f}" for ratio in ratios]


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(item: object) -> str:
        return f"{item:,}" if isinstance(item, int) else re.sub(r"([|*<\[`\\])", r"\\\1", str(item))

    lines = [" | ".join(map(cell, row)) for row in (heads, *rows)]
    lines.insert(1, " | ".join(["---", *["--:"] * (len(heads) - 1)]))
    return "".join(f"| {line} |\n" for line in lines)
