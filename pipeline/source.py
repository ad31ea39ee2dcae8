"""A model's files, as they were when its build began."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from blake3 import blake3

from graphmill.formats.reading import read_circle, read_source, source_data_files
from graphmill.ir import Graph, ModelError
from graphmill.pipeline.stages import import_options_of
from graphmill.planning.fingerprints import Fingerprint, confirm, stamp_of
from graphmill.planning.job import Job
from graphmill.planning.records import source_fingerprints


class Source:
    """The files are hashed in the background, since a direct run needs that only at its end."""

    def __init__(self, job: Job) -> None:
        self.path = job.source
        self.reading = import_options_of(job.options)
        self._translated: Graph | None = None
        try:
            data = source_data_files(job.source)
            names = [job.source.name, *data]
            self._stamps = {name: stamp_of(self.path.parent / name) for name in names}
        except OSError:
            read_source(job.source, infer=False)  # The importer explains missing data best.
            raise
        self.size = sum(stamp.size for stamp in self._stamps.values())
        thread = ThreadPoolExecutor(1)
        self._hashing = thread.submit(source_fingerprints, job, data)
        thread.shutdown(wait=False)

    def read(self) -> Graph:
        """A graph that is the caller's to change."""
        model, self._translated = self._translated, None
        return read_source(self.path, self.reading) if model is None else model

    def translate(self, warnings: list[str]) -> Graph:
        """A Circle or TFLite source, to look at. The next `read` hands over this very graph."""
        self._translated = read_circle(self.path, self.reading, warnings)
        return self._translated

    @cached_property
    def files(self) -> Mapping[str, Fingerprint]:
        """The model's file and its external data."""
        files = self._hashing.result()
        for name, stamp in self._stamps.items():
            if (files[name].stamp or stamp_of(self.path.parent / name)) != stamp:
                raise _changed(name)
        return files

    @property
    def digest(self) -> str:
        """Does not depend on the model's own name or folder."""
        digests = {name: file.digest for name, file in self.files.items()}
        own = digests.pop(self.path.name)
        return blake3(json.dumps([own, digests], sort_keys=True).encode()).hexdigest()

    def confirm(self) -> None:
        """Nothing may be cached under the digest of bytes that it was not made from."""
        for name, known in self.files.items():
            if confirm(self.path.parent / name, known) is None:
                raise _changed(name)


def _changed(name: str) -> ModelError:
    return ModelError(f"{name} changed while the model was being built; run again")
