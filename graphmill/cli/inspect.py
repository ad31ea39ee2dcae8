"""`graphmill inspect`."""

from typing import Annotated

from cyclopts import Parameter

from graphmill.cli.flags import AsJson, option_flags, options_from
from graphmill.planning.options import IMPORT_OPTIONS
from graphmill.planning.sizes import parse_dims, parse_shapes
from graphmill.reports.terminal import Terminal


@option_flags(("input_shape", "dim", *IMPORT_OPTIONS))
def inspect(
    model: Annotated[str, Parameter(help="An ONNX, TFLite, Circle or .gmill file, or its URL.")],
    /,
    *,
    as_json: AsJson = False,
    **flags: object,
) -> int:
    """Show a model's format, interface, operators, weights, cost and metadata."""
    options = options_from(flags)
    from graphmill.formats.import_options import ImportOptions
    from graphmill.formats.reading import read_source
    from graphmill.passes.interface.shapes import SetInputShapes
    from graphmill.pipeline.obtaining import obtain_model
    from graphmill.reports.description import describe, print_description

    path = obtain_model(model, options)
    sizes = SetInputShapes(shapes=parse_shapes(options.input_shape), dims=parse_dims(options.dim))
    reading = ImportOptions(**options.model_dump(include=set(IMPORT_OPTIONS)))
    description = describe(path, read_source(path, reading, infer=False), sizes)
    if as_json:
        Terminal().json(description.model_dump())
    else:
        print_description(Terminal(), description)
    return 0
