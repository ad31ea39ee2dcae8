"""What remote places hold, asked once for each plan."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import PurePosixPath
from typing import TypeVar

from graphmill.planning.remote.hub import Repository
from graphmill.planning.remote.retries import retrying
from graphmill.planning.remote.s3 import Bucket
from graphmill.planning.remote.store import RemoteFile, Store, TransientError, hiccup
from graphmill.planning.remote.urls import Url, is_plain, parse_url
from graphmill.planning.sources import MODEL_SUFFIXES, fits, is_model_name

T = TypeVar("T")

_SAMPLE = re.compile(r"[^./][^/]*\.npz", re.IGNORECASE)
_MAGIC = re.compile(r"[*?[]")


def open_store(url: Url) -> Store:
    return Bucket(url.root) if url.scheme == "s3" else Repository(url.root)


def list_remote(pattern: str, catalogue: "Catalogue") -> list[str]:
    """The models that the URL of a file, a folder or a glob stands for, sorted.

    A file's URL stands for itself, whether it exists or not.
    """
    if is_one_model(pattern):
        return [str(parse_url(pattern))]
    catalogue.searches.append(search := Search(pattern))
    return sorted(file.url for file in catalogue.below(search.folder) if search.finds(file.url))


class Search:
    """The URL of a folder or a glob."""

    def __init__(self, pattern: str) -> None:
        self.pattern, self.folder = pattern, fixed_folder(pattern)
        glob = parse_url(pattern).path.removeprefix(self.folder.path).strip("/")
        self._globs = glob.split("/") if glob else []

    def finds(self, url: str) -> bool:
        """Hidden names are passed over."""
        if not url.startswith(start := f"{self.folder}/"):
            return False
        parts = url.removeprefix(start).split("/")
        is_hidden = any(part.startswith(".") for part in parts)
        return is_model_name(parts[-1]) and not is_hidden and fits("/".join(parts), self._globs)


def is_one_model(pattern: str) -> bool:
    path = parse_url(pattern).path
    return pattern.lower().endswith(MODEL_SUFFIXES) and bool(path) and not _MAGIC.search(path)


def fixed_folder(pattern: str) -> Url:
    """The folder that the names of a pattern's models are relative to."""
    url = parse_url(pattern)
    if _MAGIC.search(url.path) or is_one_model(pattern):
        return url.at(_MAGIC.split(url.path)[0].rpartition("/")[0])
    return url


class Catalogue:
    """A listing gives the versions of a thousand files in one request, so it is kept."""

    def __init__(self) -> None:
        self.searches: list[Search] = []
        self._files: dict[Url, RemoteFile | None] = {}
        self._below: dict[Url, dict[str, RemoteFile]] = defaultdict(dict)
        self._listed: set[Url] = set()
        self._samples: dict[Url, list[RemoteFile]] = {}
        self._outages: dict[Url, str] = {}
        """Stores that have used up their tries, which each further model would wait for again."""

    def find(self, url: Url) -> RemoteFile | None:
        if url not in self._files and not self._is_listed(url):
            self._files[url] = self._ask(url, lambda store: store.find(url.path))
        return self.seen(url)

    def seen(self, url: Url) -> RemoteFile | None:
        """Sends no request."""
        return self._files.get(url)

    def below(self, folder: Url) -> Collection[RemoteFile]:
        """The files at any depth, but for those whose paths a folder could not hold."""
        if folder not in self._listed and not self._is_listed(folder):
            for path, file in self._ask(folder, lambda store: store.files(folder.path)).items():
                if is_plain(path):
                    self._files[folder.at(path)] = file
                    for parent in _parents(folder.at(path)):
                        self._below[parent][path] = file
            self._listed.add(folder)
        return self._below.get(folder, {}).values()

    def samples(self, folder: Url) -> list[RemoteFile]:
        """The `.npz` files directly in it, sorted."""
        if folder not in self._samples:
            start = len(f"{folder}/")
            files = [file for file in self.below(folder) if _SAMPLE.fullmatch(file.url, start)]
            self._samples[folder] = sorted(files, key=lambda file: file.url)
        return self._samples[folder]

    def _is_listed(self, url: Url) -> bool:
        return any(parent in self._listed for parent in _parents(url))

    def _ask(self, url: Url, question: Callable[[Store], T]) -> T:
        if cause := self._outages.get(url.at("")):
            raise hiccup(str(url), cause)
        try:
            return retrying(lambda: question(open_store(url)))
        except TransientError as error:
            self._outages[url.at("")] = str(error.strerror)
            raise


def _parents(url: Url) -> list[Url]:
    return [url.at("/".join(parent.parts)) for parent in PurePosixPath(url.path).parents]
