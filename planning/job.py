"""One model to build."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from graphmill.planning.names import SourcePath
from graphmill.planning.options import Options
from graphmill.planning.remote.store import RemoteFile


class Job(BaseModel):
    """Paths are absolute, and symbolic links in them are not resolved."""

    model_config = ConfigDict(frozen=True)

    name: str
    """Unique in its run: the source's path in a folder, or the output's name in a manifest."""
    source: SourcePath
    target: Path
    destination: Path
    """The folder whose `.graphmill` holds the target's record."""
    destination_url: str | None = None
    """Where the output goes if that is S3. `destination` is then only where it is staged."""
    samples: tuple[SourcePath, ...] = ()
    """The files of `NAME.inputs`, sorted."""
    calibration: tuple[SourcePath, ...] = ()
    """The files of the calibration samples, sorted. There are none without a precision."""
    libraries: tuple[SourcePath, ...] = ()
    """Those of custom operators."""
    size: int = 0
    """The bytes of the source and its data, as far as they are known before it is read."""
    remote: dict[Path, RemoteFile] = {}
    """Those of these paths that are copies in the cache, which the build has to fetch first."""
    options: Options = Options()
    alone: bool = True
    """Whether the source has no other models, which the names in the options could be meant for."""
    crowded: bool = False
    """Whether the output lies beside variants of it, or beside outputs from other folders."""
    known_failure: str | None = None
    """Why the manifest expects it to fail."""

    @property
    def place(self) -> str:
        """The source's URL, or else its path."""
        remote = self.remote.get(self.source)
        return remote.url if remote else str(self.source)
