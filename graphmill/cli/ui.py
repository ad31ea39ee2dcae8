"""`graphmill ui`."""

from typing import Annotated

from cyclopts import Parameter

from graphmill.planning.errors import UsageError
from graphmill.reports.terminal import Terminal, cell

Port = Annotated[int, Parameter(help="The UI's port on 127.0.0.1; 0 takes a free one.")]
DEFAULT_PORT = 4200


def check_port(port: int) -> None:
    if not 0 <= port <= 65535:
        raise UsageError(f"--port is {port}, but it should be from 0 to 65535")


def ui(*, port: Port = DEFAULT_PORT) -> None:
    """Serve Prefect's web interface on the history of runs, until Ctrl-C."""
    check_port(port)
    from graphmill.flows.launch import serve_ui

    def on_ready(address: str) -> None:
        Terminal().lines([cell(f"The runs are at {address} (Ctrl-C stops the server)")])

    serve_ui(port, on_ready)
