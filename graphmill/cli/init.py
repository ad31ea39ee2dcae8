"""`graphmill init`."""

import shlex
from typing import Annotated

from cyclopts import Parameter

from graphmill.planning.errors import UsageError
from graphmill.planning.names import typed_path
from graphmill.planning.remote.urls import is_url
from graphmill.reports.terminal import Terminal, cell


def init(
    folder: Annotated[str, Parameter(name="DIR", help="The folder of the models.")] = ".", /
) -> None:
    """Write a starter manifest, zoo.yaml, that lists the models of a folder."""
    from graphmill.planning.manifest.starter import write_starter

    if not folder:
        raise UsageError("the folder is an empty string")
    if is_url(folder):
        raise UsageError("a manifest is a local file; give a folder, and add the URL as a source")
    path, count = write_starter(typed_path(folder))
    found = {0: "; put models beside it", 1: " with 1 model"}.get(count, f" with {count} models")
    argument = f"./{path}" if str(path).startswith("-") else str(path)
    command = f"graphmill optimize {shlex.quote(argument)} DEST"
    Terminal().lines([cell(f"Wrote {path}{found}. Build with: {command}")])
