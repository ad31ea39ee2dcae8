"""The command line. Commands import what they need when they run, so that start-up is quick."""

import gc
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        # Imported here, so that Ctrl-C during start-up is quiet too.
        from graphmill.pipeline.head_start import head_start

        with head_start() if "--direct" in arguments else nullcontext():
            with _without_collecting():
                from graphmill.cli.app import run

            return run(arguments)
    except KeyboardInterrupt:
        print("graphmill: interrupted", file=sys.stderr)
        return INTERRUPTED


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make no garbage, and searching for it takes a sixth of a run with nothing to do."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
