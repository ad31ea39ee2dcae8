"""Feed damaged files to graphmill's readers. Each must be read, or refused in one line."""

import argparse
import sys
import tempfile
from pathlib import Path

from fuzzing.parsers import TARGETS
from fuzzing.parsers.harness import fuzz, replay


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzzing.parsers", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"of {', '.join(TARGETS)}; all by default")
    add("--seconds", type=float, default=60, help="of CPU time in each parser (default: 60)")
    add("--count", type=int, help="try this many inputs, however long it takes")
    add("--seed", type=int, default=0, help="the same seed gives the same inputs")
    add("--findings", type=Path, help="the folder for findings (default: a new temporary one)")
    add("--messages", action="store_true", help="also list the distinct refusals")
    add("--replay", type=Path, metavar="FILE", help="read a saved finding again")
    arguments = parser.parse_args()

    names = arguments.names or list(TARGETS)
    if arguments.replay:
        if not arguments.replay.is_file():
            parser.error(f"{arguments.replay} is not a file")
        names = arguments.names or [arguments.replay.name.partition("-")[0]]
    if unknown := [name for name in names if name not in TARGETS]:
        parser.error(f'there is no parser "{unknown[0]}"; name one of {", ".join(TARGETS)}')
    if arguments.replay:
        outcome = replay(TARGETS[names[0]], arguments.replay.read_bytes())
        print(f"{outcome.kind}: {outcome.detail}".removesuffix(": "))
        return outcome.is_finding

    folder, found = arguments.findings, False
    for name in names:
        tally = fuzz(TARGETS[name], arguments.seed, arguments.count, arguments.seconds)
        print(f"{name}: {tally}", flush=True)
        for message, times in tally.messages.most_common() if arguments.messages else ():
            print(f"{times:8} {message}")
        for number, content, outcome in tally.findings.values():
            folder = folder or Path(tempfile.mkdtemp(prefix="graphmill-findings-"))
            folder.mkdir(parents=True, exist_ok=True)
            (path := folder / f"{name}-{arguments.seed}-{number}").write_bytes(content)
            path.with_suffix(".txt").write_text(outcome.detail, "utf-8", "backslashreplace")
            print(f"  {path}: {outcome.kind}: {outcome.summary}", flush=True)
            found = True
    return found


sys.exit(int(main()))
