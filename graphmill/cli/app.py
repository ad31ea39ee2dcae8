"""The commands, and how their errors reach the user."""

from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

import graphmill
from graphmill.cli import cache
from graphmill.cli.diff import diff
from graphmill.cli.flags import unset_empty_variables
from graphmill.cli.init import init
from graphmill.cli.inspect import inspect
from graphmill.cli.mistakes import explain_mistake
from graphmill.cli.optimize import optimize
from graphmill.cli.passes import passes
from graphmill.cli.schedule import schedule
from graphmill.cli.ui import ui
from graphmill.cli.verify import verify
from graphmill.planning.errors import UsageError, without_secrets
from graphmill.reports.terminal import Terminal, cell

FAILED = 1
USAGE_ERROR = 2

_HELP = """A build system for model zoos: it optimizes, quantizes and verifies ONNX, TFLite and
Circle models, and publishes them as ONNX.

Start with `graphmill optimize models/ optimized/`. Every command has `--help`."""

_COMMANDS: tuple[Callable[..., int | None], ...] = (
    optimize,
    init,
    schedule,
    passes,
    inspect,
    diff,
    verify,
    ui,
)


def commands() -> App:
    app = App(
        name="graphmill",
        help=_HELP,
        version=lambda: graphmill.__version__,
        console=Terminal(),
        default_parameter=Parameter(negative=(), json_list=False),
    )
    for place, command in enumerate(_COMMANDS):
        app.command(command, sort_key=place)
    upkeep = App(name="cache", help="Show or prune the cache.", sort_key=len(_COMMANDS))
    upkeep.command(cache.info)
    upkeep.command(cache.prune)
    app.command(upkeep)
    return app


def run(arguments: Sequence[str]) -> int:
    unset_empty_variables()
    try:
        function, bound, _ = commands().parse_args(
            arguments, print_error=False, exit_on_error=False
        )
        return function(*bound.args, **bound.kwargs) or 0
    except CycloptsError as error:
        return _complain(explain_mistake(error, arguments), USAGE_ERROR)
    except UsageError as error:
        return _complain(str(error), USAGE_ERROR)
    except OSError as error:
        cause = error.strerror or str(error)
        return _complain(f"{error.filename}: {cause}" if error.filename else cause, FAILED)
    except Exception as error:
        from graphmill.ir import ModelError  # Not above, since it brings numpy with it.

        if not isinstance(error, ModelError):
            raise
        return _complain(str(error), FAILED)


def _complain(message: str, status: int) -> int:
    Terminal(stderr=True).lines([cell("graphmill: ", "bold red") + cell(without_secrets(message))])
    return status
