"""The entries of a source that is a URL."""

from pathlib import Path

from graphmill.planning.entries import Entry, Zoo, output_name
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.remote.catalogue import Catalogue, fixed_folder, is_one_model, list_remote
from graphmill.planning.remote.downloads import local_copy
from graphmill.planning.remote.urls import split_url
from graphmill.planning.sources import MODEL_FILE


def zoo_of_url(source: str, destination: Path, options: Options, *, into_folder: bool) -> Zoo:
    """Raises UsageError and RemoteError."""
    catalogue, folder = Catalogue(), f"{fixed_folder(source)}/"
    models = list_remote(source, catalogue)
    is_zoo = not is_one_model(source)
    if is_zoo:
        if destination.exists() and not destination.is_dir():
            raise UsageError(f"the source is a folder, but the destination {destination} is a file")
        if not models:
            raise UsageError(f"there is no {MODEL_FILE} in {source}")
    elif catalogue.find(split_url(models[0])) is None:
        raise UsageError(f"{source} does not exist")

    entries = []
    for model in models:
        name, copy = model.removeprefix(folder), local_copy(model, options)
        output = output_name(name) if is_zoo or into_folder else destination.name
        entries.append(Entry(name, copy, output, options, name, len(models) == 1, url=model))
    outputs = destination if is_zoo or into_folder else destination.parent
    return Zoo(entries, folder.removesuffix("/"), outputs, options, is_zoo, catalogue=catalogue)


def refuse_overwriting(zoo: Zoo, destination: str) -> None:
    """No output may replace a source, or be one in the next run."""
    sources, prefix = {entry.url for entry in zoo.entries}, f"{destination}/"
    searches = [
        search
        for search in zoo.catalogue.searches
        if prefix.startswith(f"{search.folder}/") or f"{search.folder}/".startswith(prefix)
    ]
    for entry in zoo.entries:
        target, advice = prefix + entry.output, "choose another destination"
        if target in sources:
            raise UsageError(f"the output would overwrite the source {target}; {advice}")
        for search in searches:
            if search.finds(target):
                raise UsageError(f"{target} would be a source of {search.pattern}; {advice}")
