"""The table of the models that went through the low-precision stage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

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
    for line in _float_kernels(lowered):
        terminal.paragraph(cell(line), label=cell("float: ", "cyan"))


def _row(figures: PrecisionResult) -> list[str]:
    kernels = figures.kernels
    return [
        figures.precision,
        "-" if figures.sqnr is None else f"{figures.sqnr:.1f} dB",
        *("-" if share is None else f"{share:.0%}" for share in (figures.size, figures.latency)),
        f"{sum(kernel.integer for kernel in kernels)} of {len(kernels)}" if kernels else "-",
    ]


def _float_kernels(lowered: Mapping[str, PrecisionResult]) -> Iterator[str]:
    """One line for each reason, however many models have it."""
    found: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for model, figures in lowered.items():
        for kernel in figures.kernels if figures.precision in ("int8", "int8-dynamic") else ():
            if not kernel.integer:
                found[kernel.reason].append((model, kernel.name))
    for reason, kernels in sorted(found.items(), key=lambda item: -len(item[1])):
        (model, example), count = kernels[0], len(kernels)
        if (models := len(dict(kernels))) > 1:
            yield f"{count} layers of {models} models: {reason}"
        else:
            yield f"{model}: {example}{f' and {count - 1} more' * (count > 1)}: {reason}"
