"""Models and samples that are named by a path or a URL, as local files, outside of a run."""

import os
from pathlib import Path, PurePosixPath

from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.remote.catalogue import Catalogue
from graphmill.planning.remote.downloads import fetch_file, fetch_model, local_copy
from graphmill.planning.remote.retries import retrying
from graphmill.planning.remote.store import RemoteFile
from graphmill.planning.remote.urls import is_url, parse_url
from graphmill.planning.sources import find_samples, require_file, samples_in

_Place = str | os.PathLike[str]


def obtain_model(place: _Place, options: Options) -> Path:
    """A remote one goes where a run would keep it. Raises UsageError and RemoteError."""
    if not is_url(text := os.fspath(place)):
        require_file(Path(place))
        return Path(place)
    from graphmill.formats.reading import source_data_files

    file = _find(text)
    copy = local_copy(file.url, options)
    retrying(lambda: fetch_model(copy, file, source_data_files))
    return copy


def obtain_samples(place: _Place, options: Options) -> tuple[Path, ...]:
    """Of an `.npz` file or a folder of them."""
    if not is_url(text := os.fspath(place)):
        if not Path(place).is_dir():
            require_file(Path(place))
            return (Path(place),)
        files = samples_in(Path(place))
    elif text.endswith(".npz"):
        files = _fetched([_find(text)], options)
    else:
        files = _fetched(Catalogue().samples(parse_url(text)), options)
    if not files:
        raise UsageError(f"there is no .npz file in {text}")
    return files


def obtain_own_samples(model: _Place, options: Options) -> tuple[Path, ...]:
    """Those in `NAME.inputs` beside the model, if any."""
    if not is_url(text := os.fspath(model)):
        return find_samples(Path(model))
    url = parse_url(text)
    folder = url.at(str(PurePosixPath(url.path).with_suffix(".inputs")))
    return _fetched(Catalogue().samples(folder), options)


def _find(text: str) -> RemoteFile:
    url = parse_url(text)
    if not url.path or (file := Catalogue().find(url)) is None:
        raise UsageError(f"{url} is not a file, or does not exist")
    return file


def _fetched(files: list[RemoteFile], options: Options) -> tuple[Path, ...]:
    def fetched(file: RemoteFile) -> Path:
        return retrying(lambda: fetch_file(file, options))[0]

    return tuple(map(fetched, files))
