"""The command line. Commands import what they need when they run, so that start-up is quick."""

import io
import sys
from collections.abc import Sequence

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        # Imported here, so that Ctrl-C during start-up is quiet too.
        from graphmill.cli.app import run

        return run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        print("graphmill: interrupted", file=sys.stderr)
        return INTERRUPTED
