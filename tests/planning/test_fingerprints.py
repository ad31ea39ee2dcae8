import os
import time

import pytest
from blake3 import blake3

from graphmill.planning import fingerprints
from graphmill.planning.fingerprints import Fingerprint, confirm, fingerprint


def settled(path):
    while (known := fingerprint(path)).stamp is None:
        time.sleep(0.01)
    return known


@pytest.mark.parametrize("size", [0, 5, (1 << 20) + 1])
def test_digest_is_blake3(tmp_path, size):
    content = os.urandom(size)
    (tmp_path / "f").write_bytes(content)
    assert fingerprint(tmp_path / "f").digest == blake3(content).hexdigest()


def test_unchanged_status_stands_in_for_hashing(tmp_path):
    (tmp_path / "f").write_bytes(b"one")
    known = Fingerprint("not what hashing gives", settled(tmp_path / "f").stamp)
    assert fingerprint(tmp_path / "f", known) == known


def test_a_write_that_restores_size_and_time_is_seen(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(b"one")
    known, before = settled(path), path.stat()
    path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert confirm(path, known) is None


def test_status_within_the_clock_tick_is_not_trusted(tmp_path, monkeypatch):
    path = tmp_path / "f"
    path.write_bytes(b"one")
    monkeypatch.setattr(fingerprints.time, "time_ns", lambda: path.stat().st_ctime_ns + 1000)
    assert fingerprint(path).stamp is None


def test_a_time_in_the_future_does_not_force_hashing_for_ever(tmp_path):
    (tmp_path / "f").write_bytes(b"one")
    os.utime(tmp_path / "f", (time.time() + 1e6,) * 2)
    assert settled(tmp_path / "f").stamp is not None


def test_a_pipe_is_refused_instead_of_read(tmp_path):
    os.mkfifo(tmp_path / "f")
    with pytest.raises(OSError, match="Not a regular file"):
        fingerprint(tmp_path / "f")
