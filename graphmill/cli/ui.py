"""`graphmill ui`."""

from typing import Annotated

from cyclopts import Parameter

from graphmill.planning.errors import UsageError
from graphmill.reports.terminal import Terminal, cell


def ui(
    *, port: Annotated[int, Parameter(help="The port on 127.0.0.1; 0 takes a free one.")] = 4200
) -> None:
    """Serve Prefect's web interface on the history of runs, until Ctrl-C."""
    if not 0 <= port <= 65535:
        raise UsageError(f"--port is {port}, but it should be from 0 to 65535")
    from graphmill.flows.launch import serve_ui

    def on_ready(address: str) -> None:
        Terminal().lines([cell(f"The runs are at {address} (Ctrl-C stops the server)")])

    serve_ui(port, on_ready)
