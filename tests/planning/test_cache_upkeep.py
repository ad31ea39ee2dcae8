import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from builds import save_model

from graphmill.cli import main
from graphmill.formats.onnx import read_model
from graphmill.ir import DType, Node
from graphmill.ir.store import Store
from graphmill.planning.cache import pruning, upkeep
from graphmill.planning.cache.entries import KINDS, scan
from graphmill.planning.cache.leases import Lease
from graphmill.planning.cache.pruning import prune
from graphmill.planning.cache.upkeep import Upkeep
from graphmill.planning.home import cache_folder
from graphmill.planning.options import Options
from graphmill.planning.results import ModelResult
from graphmill.planning.sizes import parse_bytes
from graphmill.runtime.recording import Recording, load_recording, save_recording

DAY = 86400
UNIT = 1 << 17
"""A multiple of any file system's block."""


@pytest.fixture
def cache(tmp_path):
    return cache_folder(Options(cache_dir=tmp_path))


def age(path, days):
    for inner in (path, *path.rglob("*")):
        os.utime(inner, (time.time() - days * DAY,) * 2)
    return path


def put(cache, kind, days, name=None, size=UNIT):
    path = cache / kind / (name or os.urandom(32).hex())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(size))
    return age(path, days)


def present(paths):
    return [path.exists() for path in paths]


def run_build(tmp_path, limit, work=lambda: None, size=0):
    with Upkeep(Options(cache_dir=tmp_path, cache_limit=f"{limit}B")) as keeper:
        keeper.started("m")
        work()
        keeper.finished(ModelResult(name="m", status="verified", bytes_before=size))


@pytest.mark.parametrize(
    ("text", "count"),
    [("0", 0), ("7B", 7), ("1.5 GB", 15 * 10**8), ("2g", 2 * 10**9), ("1MiB", 1 << 20)],
)
def test_sizes_are_read(text, count):
    assert parse_bytes(text) == count


def test_the_oldest_go_first_whatever_their_kind(cache):
    paths = [put(cache, kind, days) for days, kind in enumerate(KINDS)]
    assert prune(cache, len(KINDS) * UNIT, target=0).removed_entries == 0
    pruned = prune(cache, 3 * UNIT)
    assert present(paths) == [True] * 3 + [False] * (len(KINDS) - 3)
    assert (pruned.remaining_bytes, pruned.removed_bytes) == (3 * UNIT, (len(KINDS) - 3) * UNIT)


def test_reading_a_graph_keeps_it_and_its_weights(tmp_path, cache):
    store, digests = Store(cache), []
    for fill in b"ab":
        model = read_model(save_model(tmp_path / "m.onnx"))
        weight = store.put_tensor(DType.UINT8, [8 * UNIT], [bytes([fill]) * 8 * UNIT])
        model.insert(Node(model, "Identity", [model.constant(weight)], outputs=["z"]))
        digests.append(store.put_graph(model))
    age(cache, 9)
    age(cache / "graphs" / digests[1], 5)
    blobs = {path: path.stat().st_ctime_ns for path in cache.glob("blobs/*")}
    store.get_graph(digests[0])
    assert blobs == {path: path.stat().st_ctime_ns for path in blobs}
    prune(cache, 12 * UNIT)
    assert [store.has_graph(digest) for digest in digests] == [True, False]
    assert sorted(present(blobs)) == [False, True]


def test_reading_a_reference_keeps_it(cache):
    paths = [cache / "reference" / f"{digit * 64}.npz" for digit in "01"]
    for path in paths:
        save_recording(path, Recording([], []))
    assert load_recording(age(cache, 9) / paths[0])
    prune(cache, UNIT, unused_since=time.time() - DAY)
    assert present(paths) == [True, False]


def test_what_graphmill_did_not_write_stays(tmp_path, cache):
    theirs = [put(tmp_path, kind, 9) for kind in KINDS]
    theirs += [put(cache, "blobs", 9, "notes.txt"), put(cache, "mine", 9)]
    (link := cache / "blobs" / ("a" * 64)).symlink_to(tmp_path / "files")
    ours = put(cache, f"graphs/{'b' * 64}", 9, "header.json").parent
    (ours / "inner").symlink_to(tmp_path / "tasks")
    assert main(["cache", "prune", "--all", "--cache-dir", str(tmp_path)]) == 0
    assert all(present([*theirs, link])) and not ours.exists()


def test_a_running_build_keeps_what_it_has_used_and_a_killed_one_does_not(tmp_path, cache):
    old, stray = put(cache, "blobs", 3), put(cache, "blobs", 3, ".0123456789abcdef.tmp")
    script = f"""
import sys, time, pathlib
from graphmill.planning.cache.leases import Lease
lease = Lease(pathlib.Path(sys.argv[1]), time.time() - {2 * DAY})
print(flush=True)
time.sleep(600)
"""
    used = put(cache, "tasks", 1)
    half = put(cache, "statistics/.a1b2c3_4", 1, "observed.onnx").parent
    with subprocess.Popen([sys.executable, "-c", script, cache], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        pruned = prune(cache, 0)
        run_build(tmp_path, 100 * UNIT)
        run.kill()
    assert present([old, stray, used, half]) == [False, False, True, True]
    assert pruned.in_use_bytes == pruned.remaining_bytes
    run_build(tmp_path, 100 * UNIT)
    assert present([used, half]) == [True, False] and not list(cache.glob("leases/*"))


def test_a_graph_that_is_used_during_a_prune_keeps_its_weights(cache, monkeypatch):
    blob, header = put(cache, "blobs", 9), put(cache, f"graphs/{'b' * 64}", 9, "header.json")
    header.write_text(json.dumps({"weights": {blob.name: UNIT}}))
    age(cache, 9)

    def scan_and_use(cache):
        yield from scan(cache)
        os.utime(header.parent)

    monkeypatch.setattr(pruning, "scan", scan_and_use)
    prune(cache, 0)
    assert present([blob, header]) == [True, True]


def test_a_run_leaves_the_cache_within_its_limit(tmp_path, cache):
    old = [put(cache, "blobs", days) for days in range(1, 9)]
    new = []
    run_build(tmp_path, 10 * UNIT, lambda: new.extend(put(cache, "blobs", 0) for _ in range(4)))
    assert present(new + old) == [True] * 9 + [False] * 3
    run_build(tmp_path, 0)
    assert not list(scan(cache))


def test_a_small_run_does_not_measure_a_large_cache(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(upkeep, "_FILES_PER_SECOND", 1e-6)
    put(cache, "tasks", 1)
    run_build(tmp_path, 100 * UNIT)
    stray = put(cache, "blobs", 3, ".0123456789abcdef.tmp")
    run_build(tmp_path, 100 * UNIT)
    assert stray.exists()
    run_build(tmp_path, 100 * UNIT, size=30 * UNIT)
    assert not stray.exists()


def test_a_run_makes_no_cache_and_survives_the_loss_of_one(tmp_path, cache):
    run_build(tmp_path, 0)
    assert not cache.exists()
    cache.mkdir()
    run_build(tmp_path, 0, lambda: cache.rename(tmp_path / "gone"))
    assert not cache.exists()


def test_the_commands(tmp_path, cache, capsys):
    def run(*arguments):
        assert main(["cache", *arguments, "--cache-dir", str(tmp_path)]) == 0
        return capsys.readouterr().out

    assert "0 B of 20.0 GB" in run("info") and "Deleted 0 entries" in run("prune")
    assert not cache.exists()
    paths = [put(cache, "blobs", 1), put(cache, "blobs", 5), put(cache, "tasks", 40)]
    facts = json.loads(run("info", "--json"))
    assert (Path(facts["folder"]), facts["bytes"]) == (cache, 3 * UNIT)
    assert facts["kinds"]["blobs"] == {"entries": 2, "bytes": 2 * UNIT}
    assert "blobs        2  262 kB" in run("info")
    assert "Would delete 3 entries (393 kB)" in run("prune", "--all", "--dry-run")
    assert run("prune", "--older-than", "30") == "Deleted 1 entry (131 kB), leaving 262 kB\n"
    run("prune", "--cache-limit", "200kB")
    assert present(paths) == [True, False, False]
    lease = Lease(cache, 0)
    assert "a running build may need 131 kB" in run("prune", "--all")
    lease.release()


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--cache-limit=20", "with its unit"), ("--older-than=-1", "0 or more days")],
)
def test_a_wrong_amount_is_refused(flag, advice, capsys):
    assert main(["cache", "prune", flag]) == 2
    assert advice in capsys.readouterr().err
