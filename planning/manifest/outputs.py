"""The names that a manifest gives its outputs."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from graphmill.planning.destinations.record import OWN_NAMES, STATE_FOLDER
from graphmill.planning.entries import Entry
from graphmill.planning.errors import UsageError
from graphmill.planning.manifest.document import Node, quoted
from graphmill.planning.names import MAX_NAME_BYTES, composed
from graphmill.planning.sources import fits


def relative_name(text: str, node: Node) -> str:
    """Raises UsageError unless it stays inside the destination on every system."""
    path = PurePosixPath(text := text.replace("\\", "/"))
    if re.match(r"/|~(/|$)|[A-Za-z]:|\w+://", text) or ".." in path.parts:
        raise node.error("an output has to lie inside the destination; give a path below it")
    if not text.isprintable():
        raise node.error(f'the output {quoted(text)} should be printable, with "/" between folders')
    if path.name.lower() == ".onnx":
        raise node.error(f"the output {quoted(text)} has no name before its suffix")
    return str(path)


def clash_key(output: str) -> str:
    """Names that differ only by case are one file on macOS and Windows, where zoos are copied."""
    return composed(output).casefold()


def refuse_clashes(entries: Sequence[Entry]) -> None:
    claimed: dict[str, Entry] = {}
    for entry in entries:
        parts = entry.output.split("/")
        if parts[0].lower() in OWN_NAMES:
            raise UsageError(f'{entry.origin}: "{parts[0]}" is graphmill\'s own; set "output"')
        if any(len(os.fsencode(part)) > MAX_NAME_BYTES for part in parts):
            raise UsageError(f'{entry.origin}: {quoted(entry.output)} is too long; set "output"')
        key = clash_key(entry.output)
        if (first := claimed.setdefault(key, entry)) is not entry:
            spelling = "" if first.output == entry.output else f" as {quoted(first.output)}"
            raise UsageError(
                f"{entry.origin}: the output {quoted(entry.output)} is also written{spelling} by "
                f'{first.origin}; give one another "output", or "exclude" the model from one'
            )
    for key, entry in claimed.items():
        while key := key.rpartition("/")[0]:
            if key in claimed:
                raise UsageError(
                    f"{entry.origin}: the folder of {quoted(entry.output)} is the output of "
                    f'{claimed[key].origin}; give one another "output"'
                )


def mark_crowded(entries: Sequence[Entry]) -> list[Entry]:
    """External data keeps its names where a folder of outputs mirrors one of sources."""
    folders: dict[str, list[Path]] = {}
    for entry in entries:
        folders.setdefault(entry.output.rpartition("/")[0], []).append(entry.source)
    crowded = {
        folder
        for folder, sources in folders.items()
        if len(set(sources)) < len(sources) or len({source.parent for source in sources}) > 1
    }
    return [
        replace(entry, crowded=True) if entry.output.rpartition("/")[0] in crowded else entry
        for entry in entries
    ]


def refuse_feedback(
    entries: Sequence[Entry], scans: Mapping[tuple[Path, tuple[str, ...]], Node], destination: Path
) -> None:
    """No output may be a source of the next run, or replace a model that a search passed over."""
    real = Path(os.path.realpath(destination))
    inside: dict[str, list[tuple[tuple[str, ...], Node]]] = {}
    is_hiding = False
    for (folder, pattern), node in scans.items():
        folder = Path(os.path.realpath(folder))
        if folder.is_relative_to(real):
            inside.setdefault(folder.relative_to(real).as_posix(), []).append((pattern, node))
        is_hiding |= folder in real.parents
    # Until a run has written there, the models in that part of the zoo are the user's.
    is_hiding &= not (destination / STATE_FOLDER).exists()

    for entry in entries if inside or is_hiding else ():
        if is_hiding and (destination / entry.output).exists():
            raise UsageError(f"{destination / entry.output} is a source and would be overwritten")
        output = PurePosixPath(entry.output)
        for parent in output.parents:
            for pattern, node in inside.get(str(parent), ()):
                if fits(str(output.relative_to(parent)), pattern):
                    raise node.error(
                        f"the output {quoted(entry.output)} would be one of these sources; "
                        "choose another destination"
                    )
