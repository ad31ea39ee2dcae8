"""Publishing on S3, where no two objects change at once and nothing can be locked.

A data file's name holds its digest, so that a name never stands for other bytes. The data goes
first, and then the one request that writes the model replaces the whole output.
"""

import posixpath
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from blake3 import blake3

from graphmill.planning.destinations.record import Record
from graphmill.planning.destinations.s3 import S3Destination
from graphmill.planning.fingerprints import Fingerprint, fingerprint

_DIGITS = 16
_ABANDONED_SECONDS = 24 * 3600


def provisional_names(model: str, names: Iterable[str]) -> dict[str, str]:
    """As long as the final ones, which are known only once the data is written."""
    return {name: _data_name(model, blake3(name.encode()).hexdigest()) for name in names}


def upload(destination: S3Destination, staged: Path, record: Record) -> None:
    """`record` has the provisional names. Can be repeated after a failure at any point."""
    final = {old: _data_name(staged.name, data.digest) for old, data in record.output_data.items()}
    model = _with_final_names(staged, final) if final else staged
    output = fingerprint(model) if final else record.output
    folder = posixpath.dirname(record.target)
    earlier = destination.record(record.target)

    for old, known in record.output_data.items():
        destination.put(posixpath.join(folder, final[old]), staged.parent / old, known)
    destination.put(record.target, model, output)
    data = {final[old]: Fingerprint(known.digest) for old, known in record.output_data.items()}
    record = record.model_copy(update={"output": Fingerprint(output.digest), "output_data": data})
    destination.write_record(record)
    if record.output_data or (earlier and earlier.output_data):
        _remove_unused_data(destination, record, earlier)


def _data_name(model: str, digest: str) -> str:
    return f"{model}.{digest[:_DIGITS]}.data"


def _with_final_names(staged: Path, final: dict[str, str]) -> Path:
    """A copy in which each name is overwritten by one of the same length."""
    import mmap

    copy = Path(shutil.copyfile(staged, staged.with_name(".final")))
    with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for old, new in final.items():
            for start in [match.start() for match in re.finditer(re.escape(old.encode()), content)]:
                content[start : start + len(new.encode())] = new.encode()
    return copy


def _remove_unused_data(destination: S3Destination, record: Record, earlier: Record | None) -> None:
    """Data that no record names is a killed run's, or that of a run which is uploading now."""
    times = destination.times(record.target)
    if record.target not in times or not destination.confirm(record.target, record.output):
        return  # Another run has published since, and may be using the earlier data.
    used, recorded = record.outputs(), earlier.outputs() if earlier else {}
    ours = re.compile(rf"{re.escape(record.target)}\.[0-9a-f]{{{_DIGITS}}}\.data")
    for name, time in times.items():
        is_abandoned = times[record.target] - time > _ABANDONED_SECONDS
        if ours.fullmatch(name) and name not in used and (name in recorded or is_abandoned):
            destination.remove(name)
