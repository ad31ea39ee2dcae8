"""A prefix on S3 as a destination. Each object carries its digest as metadata."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from blake3 import blake3

from graphmill.planning.destinations.base import Destination
from graphmill.planning.destinations.record import STATE_FOLDER
from graphmill.planning.errors import UsageError
from graphmill.planning.fingerprints import Fingerprint, fingerprint
from graphmill.planning.home import home_folder
from graphmill.planning.remote.s3 import Bucket
from graphmill.planning.remote.urls import parse_url


class S3Destination(Destination):
    def __init__(self, location: str) -> None:
        url = parse_url(location)
        if url.scheme != "s3":
            raise UsageError(f"cannot write to {url}; a destination is a folder or an s3:// URL")
        self.location = self.url = str(url)
        self.folder = home_folder() / "uploads" / blake3(self.location.encode()).hexdigest(8)
        self._bucket = Bucket(url.root)
        self._prefix = f"{url.path}/" if url.path else ""

    def read(self, name: str) -> bytes | None:
        return self._bucket.read(self._prefix + name)

    def write(self, name: str, data: bytes) -> None:
        self._bucket.write(self._prefix + name, data, blake3(data).hexdigest())

    def put(self, name: str, file: Path, known: Fingerprint | None = None) -> None:
        """An object that has the right bytes is left alone."""
        known = known or fingerprint(file)
        if not self.confirm(name, known):
            self._bucket.upload(self._prefix + name, file, known.digest)

    def remove(self, name: str) -> None:
        self._bucket.remove(self._prefix + name)

    def exists(self, name: str) -> bool:
        return self._bucket.find(self._prefix + name) is not None

    def names(self, prefix: str) -> list[str]:
        return sorted(self.times(prefix))

    def times(self, prefix: str) -> dict[str, float]:
        """When each of these names was written, in seconds by the server's clock."""
        times = self._bucket.times(self._prefix + prefix)
        return {key.removeprefix(self._prefix): time for key, time in times.items()}

    def confirm(self, name: str, known: Fingerprint) -> Fingerprint | None:
        return known if self._bucket.digest(self._prefix + name) == known.digest else None

    def try_writing(self) -> None:
        """So that missing rights show before the models are built, not after."""
        self.write(probe := f"{STATE_FOLDER}/probe", b"")
        self.remove(probe)

    def lock(self) -> AbstractContextManager[object]:
        """There is none: one request replaces an output, since its data never changes."""
        return nullcontext()
