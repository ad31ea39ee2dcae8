"""What a build learns of its source before the passes run."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.formats.reading import declared_ports, is_circle, read_circle
from graphmill.passes import find_pass
from graphmill.pipeline.ports import listed, ports_of
from graphmill.pipeline.stages import import_options_of
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult, Port

_LOW_PRECISION = "low-precision"


@dataclass(frozen=True)
class Survey:
    ports: list[Port]
    options: Options
    """With what this source adds to the default recipe."""
    warnings: list[str]
    """Those of the import, which a cached import would not repeat."""
    adds_low_precision: bool = False

    def complete(self, result: ModelResult) -> None:
        result.warnings += self.warnings
        if self.adds_low_precision:  # Nobody asked for its list of layers.
            for step in result.passes:
                step.results.pop("lower-quantization", None)


def survey(source: Path, options: Options) -> Survey:
    if not is_circle(source):
        return Survey(ports_of(source), options, [])
    from graphmill.formats.circle.quantized import is_quantized
    from graphmill.formats.circle.reading import read_file

    warnings: list[str] = []
    ports = listed(declared_ports(read_circle(source, import_options_of(options), warnings)))
    if _leaves_low_precision_open(options) and is_quantized(read_file(source)):
        options = options.model_copy(update={"enable": (*options.enable, _LOW_PRECISION)})
        return Survey(ports, options, warnings, adds_low_precision=True)
    return Survey(ports, options, warnings)


def _leaves_low_precision_open(options: Options) -> bool:
    """A precision has a stage of its own for it, and a list of passes is taken as it is."""
    if options.passes is not None or options.precision:
        return False
    return find_pass(_LOW_PRECISION) not in map(find_pass, (*options.enable, *options.disable))
