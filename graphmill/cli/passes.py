"""`graphmill passes`."""

from typing import Annotated

from cyclopts import Parameter

from graphmill.cli.flags import AsJson
from graphmill.planning.errors import UsageError
from graphmill.reports.terminal import Terminal


def passes(
    name: Annotated[str | None, Parameter(help="Show this pass or rule in full.")] = None,
    /,
    *,
    as_json: AsJson = False,
) -> None:
    """List the passes and rules, those of plug-ins included."""
    from graphmill.passes import PassSpecError, find_pass
    from graphmill.passes.framework.catalogue import catalogue
    from graphmill.reports.catalogue import entry_as_json, print_catalogue, print_entry

    try:
        entries = catalogue()
        if name is not None:
            wanted = find_pass(name).type_info.name
            entries = [entry for entry in entries if entry.name == wanted]
    except PassSpecError as error:
        raise UsageError(str(error)) from None
    if as_json:
        Terminal().json([entry_as_json(entry) for entry in entries])
    elif name is None:
        print_catalogue(Terminal(), entries)
    else:
        print_entry(Terminal(), entries[0])
