"""The entries of a source that is a URL."""

from pathlib import Path

from graphmill.planning.destinations import open_destination
from graphmill.planning.destinations.record import RECORDS
from graphmill.planning.entries import Entry, Zoo, output_name
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.remote.catalogue import Catalogue, fixed_folder, is_one_model, list_remote
from graphmill.planning.remote.downloads import local_copy
from graphmill.planning.remote.urls import split_url


def zoo_of_url(
    source: str, destination: Path, url: str | None, options: Options, *, into_folder: bool
) -> Zoo:
    """`url` is the destination's, if it has one. Raises UsageError and RemoteError."""
    catalogue, folder = Catalogue(), f"{fixed_folder(source)}/"
    models = list_remote(source, catalogue)
    is_zoo = not is_one_model(source)
    if is_zoo:
        if destination.exists() and not destination.is_dir():
            raise UsageError(f"the source is a folder, but the destination {destination} is a file")
        models = _without_outputs(models, folder, url) if url else models
        if not models:
            raise UsageError(f"there is no .onnx file in {source}")
    elif catalogue.find(split_url(models[0])) is None:
        raise UsageError(f"{source} does not exist")

    entries = []
    for model in models:
        name, copy = model.removeprefix(folder), local_copy(model, options)
        output = output_name(name) if is_zoo or into_folder else destination.name
        entries.append(Entry(name, copy, output, options, name, len(models) == 1, url=model))
    outputs = destination if is_zoo or into_folder else destination.parent
    return Zoo(entries, folder.removesuffix("/"), outputs, options, is_zoo, catalogue=catalogue)


def refuse_overwriting(entries: list[Entry], destination: str) -> None:
    sources = {entry.url for entry in entries}
    for entry in entries:
        if (target := f"{destination}/{entry.output}") in sources:
            raise UsageError(
                f"the output would overwrite the source {target}; choose another destination"
            )


def _without_outputs(models: list[str], folder: str, destination: str) -> list[str]:
    """The same rules as for folders hold where the source and the destination overlap."""
    prefix = f"{destination}/"
    if prefix == folder:
        raise UsageError(f"the destination {destination} is the source; choose another folder")
    targets = {prefix + output_name(model.removeprefix(folder)) for model in models}
    if not prefix.startswith(folder):
        for target in sorted(target for target in targets if target.startswith(folder)):
            raise UsageError(f"{target} would lie among the sources; choose another folder")
        return models
    taken = sorted(targets.intersection(models))
    # If no run has written here, the models in this part of the zoo are the user's.
    if taken and not open_destination(destination).names(RECORDS):
        raise UsageError(f"{taken[0]} is a source and would be overwritten")
    return [model for model in models if not model.startswith(prefix)]
