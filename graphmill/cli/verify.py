"""`graphmill verify`."""

from typing import Annotated

from cyclopts import Parameter

import graphmill
from graphmill.cli.flags import VERIFICATION, AsJson, option_flags, options_from
from graphmill.planning.options import COMPARING_OPTIONS, IMPORT_OPTIONS
from graphmill.reports.summary import print_verification
from graphmill.reports.terminal import Terminal

Samples = Annotated[
    tuple[str, ...],
    Parameter(
        group=VERIFICATION,
        metavar="PATH",
        show_default=False,
        help="An .npz file, a folder of them, or a URL. The default is the original's NAME.inputs.",
    ),
]


@option_flags((*COMPARING_OPTIONS, *IMPORT_OPTIONS, "timeout"))
def verify(
    original: Annotated[str, Parameter(help="The model that is right: a file or a URL.")],
    candidate: Annotated[str, Parameter(help="The model to check against it.")],
    /,
    *,
    samples: Samples = (),
    as_json: AsJson = False,
    **flags: object,
) -> int:
    """Run two models on the same samples and compare their outputs."""
    result = graphmill.verify(original, candidate, options_from(flags), samples=samples)
    if as_json:
        Terminal().json(result.model_dump(mode="json"))
    else:
        print_verification(Terminal(), result)
    return 0 if result else 1
