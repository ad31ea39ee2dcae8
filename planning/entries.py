"""What a source holds, whether it is a file, a folder or a manifest."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.errors import UsageError
from graphmill.planning.names import as_text
from graphmill.planning.options import Options
from graphmill.planning.remote.catalogue import Catalogue
from graphmill.planning.sources import MODEL_FILE, file_id, find_models

NO_ARCHIVE_OUTPUT = (
    "names an archive, but outputs are ONNX; write one with the pass stream-serialize:path=FILE"
)


@dataclass(frozen=True)
class Entry:
    """One output that the source asks for."""

    name: str
    source: Path
    output: str
    """Relative to the destination, with forward slashes."""
    options: Options
    base: str
    """The name without a variant's part. It selects all variants, and finds their samples."""
    alone: bool = True
    """Whether the names in the options can be meant for no other model."""
    known_failure: str | None = None
    origin: str | None = None
    """The manifest and the line that it comes from."""
    url: str | None = None
    """That of a remote source. `source` is then its `local_copy`."""
    crowded: bool = False
    """Whether the output lies beside variants of it, or beside outputs from other folders."""


@dataclass(frozen=True)
class Zoo:
    entries: list[Entry]
    root: Path | str
    """The folder or URL that is the source, or that holds the model or the manifest."""
    destination: Path
    """The folder that the outputs' names are relative to."""
    options: Options
    """Those of the run as a whole."""
    is_zoo: bool = True
    """False for a single file."""
    checks: dict[Options, str] = field(default_factory=dict)
    """Single options of a manifest that only the passes can judge, with their lines."""
    catalogue: Catalogue = field(default_factory=Catalogue)
    """What has been learnt about remote places."""


def output_name(name: str) -> str:
    return as_text(str(PurePosixPath(name).with_suffix(".onnx")))


def zoo_of_file(model: Path, destination: Path, options: Options, *, into_folder: bool) -> Zoo:
    target = destination / output_name(model.name) if into_folder else destination
    entry = Entry(model.name, model, target.name, options, base=model.name)
    return Zoo([entry], model.parent, target.parent, options, is_zoo=False)


def zoo_of_folder(folder: Path, destination: Path, options: Options) -> Zoo:
    real_folder, real_destination = (Path(os.path.realpath(end)) for end in (folder, destination))
    if real_folder == real_destination or file_id(folder) == file_id(destination):
        raise UsageError(f"the destination {destination} is the source; choose another folder")
    if destination.exists() and not destination.is_dir():
        raise UsageError(f"the source is a folder, but the destination {destination} is a file")
    models = sorted(find_models(folder, skip=destination))
    if not models:
        raise UsageError(f"there is no {MODEL_FILE} in {folder}")
    entries = []
    for model in models:
        name = as_text(model.relative_to(folder).as_posix())
        entries.append(Entry(name, model, output_name(name), options, name, len(models) == 1))

    if not real_destination.is_relative_to(real_folder):
        for entry in entries:
            if (real_destination / entry.output).is_relative_to(real_folder):
                target = destination / entry.output
                raise UsageError(f"{target} would lie among the sources; choose another folder")
    elif not (destination / STATE_FOLDER).exists():
        # No run has written here, so the models in this part of the zoo are the user's.
        for entry in entries:
            if (target := destination / entry.output).exists():
                raise UsageError(f"{target} is a source and would be overwritten")
    return Zoo(entries, folder, destination, options)
