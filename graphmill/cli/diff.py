"""`graphmill diff`."""

from typing import Annotated

from cyclopts import Parameter

from graphmill.cli.flags import AsJson, option_flags, options_from
from graphmill.planning.options import IMPORT_OPTIONS
from graphmill.planning.sizes import parse_dims, parse_shapes
from graphmill.reports.terminal import Terminal


@option_flags(("input_shape", "dim", *IMPORT_OPTIONS))
def diff(
    a: Annotated[str, Parameter(help="An ONNX, TFLite, Circle or .gmill file, or its URL.")],
    b: Annotated[str, Parameter(help="The one to compare it with.")],
    /,
    *,
    as_json: AsJson = False,
    **flags: object,
) -> int:
    """Show how two models differ in interface, operators, cost, weights and named nodes."""
    options = options_from(flags)
    from graphmill.formats.import_options import ImportOptions
    from graphmill.passes.interface.shapes import SetInputShapes
    from graphmill.pipeline.obtaining import obtain_model
    from graphmill.reports.difference import compare_models, print_difference

    shapes, dims = parse_shapes(options.input_shape), parse_dims(options.dim)
    # One of the two may have these sizes fixed already, and so lack their names.
    sizes = SetInputShapes(shapes=shapes, dims=dims, missing_ok=True)
    reading = ImportOptions(**options.model_dump(include=set(IMPORT_OPTIONS)))
    difference = compare_models(obtain_model(a, options), obtain_model(b, options), sizes, reading)
    if as_json:
        Terminal().json(difference.model_dump())
    else:
        print_difference(Terminal(), difference)
    return 0
