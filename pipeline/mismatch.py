"""What is kept of a result that differs from its source."""

import zipfile
from dataclasses import replace

import numpy as np

from graphmill.ir import Array
from graphmill.pipeline.failures import evidence_path
from graphmill.planning.job import Job
from graphmill.runtime.verdict import Verdict


def keep_sample(job: Job, verdict: Verdict) -> Verdict:
    """Save the failing sample in the form of `NAME.inputs`, and name the file in the reason."""
    sample = verdict.failing_sample
    if sample is None:
        return verdict
    arrays = {name: data for name, data in sample.items() if isinstance(data, np.ndarray)}
    if any(data is not None for name, data in sample.items() if name not in arrays):
        return verdict  # That form has no sequences or maps.
    path = evidence_path(job, ".npz")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # np.savez would take an input named `file` for its own argument.
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _plain(array), allow_pickle=False)
    except OSError:
        return verdict
    return replace(verdict, reason=f"{verdict.reason}; the sample is in {path}")


def _plain(array: Array) -> Array:
    """The same values in a type that NumPy's files know."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array
