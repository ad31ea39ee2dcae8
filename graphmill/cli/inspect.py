"""`graphmill inspect`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from graphmill.cli.flags import AsJson
from graphmill.planning.sources import require_file
from graphmill.reports.terminal import Terminal


def inspect(
    model: Annotated[Path, Parameter(help="An ONNX file.")], /, *, as_json: AsJson = False
) -> None:
    """Show a model's format, interface, operators, weights and metadata."""
    require_file(model)
    from graphmill.reports.description import describe, print_description

    description = describe(model)
    if as_json:
        Terminal().json(description.model_dump())
    else:
        print_description(Terminal(), description)
