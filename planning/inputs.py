"""The files that a job reads."""

from pathlib import Path, PurePosixPath

from graphmill.planning.entries import Entry
from graphmill.planning.job import Job
from graphmill.planning.remote.catalogue import Catalogue
from graphmill.planning.remote.downloads import local_copy
from graphmill.planning.remote.store import MISSING, RemoteFile, refusal
from graphmill.planning.remote.urls import Url, parse_url, split_url
from graphmill.planning.sources import find_local_samples, is_sample_name


class Inputs:
    """Finds an entry's source and samples, wherever they are. Raises RemoteError."""

    def __init__(self, entry: Entry, catalogue: Catalogue) -> None:
        self.remote: dict[Path, RemoteFile] = {}
        self._entry, self._catalogue = entry, catalogue
        if entry.url:
            if (source := catalogue.find(split_url(entry.url))) is None:
                raise refusal(entry.url, MISSING)
            self.remote[entry.source] = source
        options = entry.options
        self.samples = self._find(".inputs", options.samples)
        self.calibration = (
            self._find(".calibration", options.calibration) if options.precision else ()
        )

    def added_to(self, job: Job) -> Job:
        found = {"samples": self.samples, "calibration": self.calibration, "remote": self.remote}
        return job.model_copy(update={**found, "size": self._remote_size()})

    def _remote_size(self) -> int:
        """External data counts if it is named as is usual and a listing has shown it."""
        if (url := self._entry.url) is None:
            return 0
        files = (self._catalogue.seen(split_url(url + end)) for end in ("", "_data", ".data"))
        return sum(file.size for file in files if file)

    def _find(self, suffix: str, folder: Path | str | None) -> tuple[Path, ...]:
        entry = self._entry
        if isinstance(folder, str):
            url = parse_url(folder)
            names = (file.url.rpartition("/")[2] for file in self._catalogue.below(url))
            if not any(map(is_sample_name, names)):
                raise refusal(folder, "there is no .npz file; save each sample as one")
            own = url.at(str(PurePosixPath(url.path, entry.base).with_suffix(suffix)))
            return self._samples(own) or self._samples(url)
        if folder is None and entry.url:
            url = split_url(entry.url)
            return self._samples(url.at(str(PurePosixPath(url.path).with_suffix(suffix))))
        return find_local_samples(suffix, entry.source, entry.base, folder)

    def _samples(self, folder: Url) -> tuple[Path, ...]:
        files = {local_copy(f.url, self._entry.options): f for f in self._catalogue.samples(folder)}
        self.remote |= files
        return tuple(files)
