"""What a build learns of its source before the passes run."""

from dataclasses import dataclass

from graphmill.formats.onnx.reading import ports_not_in_utf8
from graphmill.formats.reading import declared_ports, is_circle, is_onnx
from graphmill.ir.census import count_operators
from graphmill.pipeline.ports import listed, ports_of
from graphmill.pipeline.recipe import with_low_precision
from graphmill.pipeline.source import Source
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult, Port

_RENAMED = 'a name in the interface is not UTF-8, so callers now have to spell it "{}"'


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


def survey(source: Source, options: Options) -> Survey:
    if not is_circle(source.path):
        ports = ports_of(source.path)
        may_be_escaped = is_onnx(source.path) and any("\\x" in port.name for port in ports)
        renamed = ports_not_in_utf8(source.path) if may_be_escaped else []
        return Survey(ports, options, [_RENAMED.format(name) for name in renamed])
    warnings: list[str] = []
    model = source.translate(warnings)
    is_quantized = count_operators(model).keys() & {"QuantizeLinear", "DequantizeLinear"}
    chosen = with_low_precision(options) if is_quantized else options
    return Survey(listed(declared_ports(model)), chosen, warnings, chosen is not options)
