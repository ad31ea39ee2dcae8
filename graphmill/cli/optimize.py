"""`graphmill optimize`."""

import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated

from cyclopts import Parameter

from graphmill.api.zoo import run_zoo
from graphmill.cli.flags import OUTPUT, AsJson, option_flags, options_from
from graphmill.planning.options import Options
from graphmill.planning.plan import Plan
from graphmill.planning.results import Listener
from graphmill.reports.summary import print_summary
from graphmill.reports.terminal import Terminal

Verbose = Annotated[
    bool, Parameter(group=OUTPUT, show_default=False, help="Let Prefect's logging through.")
]


@option_flags(Options.model_fields)
def optimize(
    source: Annotated[str, Parameter(help="A model, or a folder of .onnx files.")],
    destination: Annotated[str, Parameter(help="The file or folder to write.")],
    /,
    *,
    as_json: AsJson = False,
    verbose: Verbose = False,
    **flags: object,
) -> int:
    """Optimize, verify and publish the models that have changed since the last run."""

    def follow(plan: Plan) -> AbstractContextManager[Listener]:
        from graphmill.reports.progress import show_progress

        terminal = Terminal(stderr=True)
        terminal.is_interactive &= not verbose  # Log lines would tear a live display.
        return show_progress(terminal, plan)

    with redirect_stdout(sys.stderr):  # A plug-in may print.
        result = run_zoo(source, destination, options_from(flags), follow, verbose=verbose)
    if as_json:
        Terminal().json(result.model_dump(mode="json"))
    else:
        print_summary(Terminal(), result)
    return 1 if result.failed else 0
