"""The table of the models that went through the low-precision stage."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from graphmill.planning.results import ModelResult, PrecisionResult
from graphmill.reports.terminal import Terminal, cell


def print_precisions(terminal: Terminal, models: Sequence[ModelResult]) -> None:
    lowered = {model.name: model.low_precision for model in models if model.low_precision}
    if not lowered:
        return
    terminal.lines([Text()])
    terminal.table(
        ("Model", "Precision", "SQNR", "Size", "Latency", "On integers"),
        [[cell(name), *map(cell, _row(figures))] for name, figures in lowered.items()],
        right=(2, 3, 4, 5),
    )
    for name, figures in lowered.items():
        if figures.precision in ("int8", "int8-dynamic"):
            for line in _float_kernels(figures):
                terminal.paragraph(cell(f"{name}: {line}"), label=cell("float: ", "cyan"))


def _row(figures: PrecisionResult) -> list[str]:
    kernels = figures.kernels
    return [
        figures.precision,
        "-" if figures.sqnr is None else f"{figures.sqnr:.1f} dB",
        *("-" if share is None else f"{share:.0%}" for share in (figures.size, figures.latency)),
        f"{sum(kernel.integer for kernel in kernels)} of {len(kernels)}" if kernels else "-",
    ]


def _float_kernels(figures: PrecisionResult) -> list[str]:
    floats = [kernel for kernel in figures.kernels if not kernel.integer]
    examples = {kernel.reason: kernel.name for kernel in reversed(floats)}
    return [
        f"{examples[reason]}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
        for reason, count in Counter(kernel.reason for kernel in floats).most_common()
    ]
