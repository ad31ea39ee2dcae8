"""What is kept of a result that differs from its source, and of a rule that crashes."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.ir import Array
from graphmill.pipeline.failures import evidence_path, write_log
from graphmill.planning.job import Job
from graphmill.runtime.data import Sample


@dataclass(frozen=True)
class Evidence:
    """Each method returns the file that it wrote, if it could."""

    job: Job

    def keep_traceback(self, error: BaseException) -> Path | None:
        return write_log(self.job, error)

    def keep_sample(self, sample: Sample) -> Path | None:
        """In the form of `NAME.inputs`."""
        arrays = {name: data for name, data in sample.items() if isinstance(data, np.ndarray)}
        if any(data is not None for name, data in sample.items() if name not in arrays):
            return None  # That form has no sequences or maps.
        path = evidence_path(self.job, ".npz")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # np.savez would take an input named `file` for its own argument.
            with zipfile.ZipFile(path, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, _plain(array), allow_pickle=False)
        except OSError:
            return None
        return path


def _plain(array: Array) -> Array:
    """The same values in a type that NumPy's files know."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array
