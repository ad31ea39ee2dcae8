from pathlib import Path

import pytest
from zoo_files import write

from graphmill.pipeline import zoo
from graphmill.pipeline.backlog import Backlog
from graphmill.pipeline.room import free_bytes
from graphmill.planning.job import Job
from graphmill.planning.options import Options

GB = 10**9


def job(name, gigabytes=0, source=None, **options):
    places = {"source": Path(source or name), "target": Path(name), "destination": Path()}
    return Job(name=name, size=int(gigabytes * GB), options=Options(**options), **places)


def taken(backlog):
    return [job.name for job in iter(backlog.take, None)]


def test_two_huge_models_do_not_start_together_and_small_ones_fill_the_room():
    jobs = [job("a", 4), job("b", 3), job("c", 1), job("d"), job("e")]
    backlog = Backlog(jobs, 4, share_passes=False, measure=lambda: 17 * GB)
    assert taken(backlog) == ["a", "c", "d", "e"]
    backlog.ended(jobs[2])
    assert taken(backlog) == []
    backlog.ended(jobs[0])
    assert taken(backlog) == ["b"]


def test_a_model_that_never_fits_runs_alone():
    jobs = [job("a", 40), job("b", 1)]
    backlog = Backlog(jobs, 2, share_passes=False, measure=lambda: 8 * GB)
    assert taken(backlog) == ["a"]
    backlog.ended(jobs[0])
    assert taken(backlog) == ["b"]


def test_models_that_are_not_run_need_less():
    jobs = [job(name, 4, verify=False) for name in "ab"]
    assert taken(Backlog(jobs, 2, share_passes=False, measure=lambda: 8 * GB)) == ["a", "b"]


def test_memory_that_goes_during_the_run_counts():
    free = [20 * GB]
    backlog = Backlog([job("a", 1), job("b", 1)], 2, share_passes=False, measure=lambda: free[0])
    free[0] = GB
    assert taken(backlog) == ["a"]
    free[0] = 4 * GB
    assert taken(backlog) == ["b"]


def test_variants_wait_for_the_first_that_gets_through_its_passes():
    jobs = [*(job(name, source="m") for name in "abcd"), job("other")]
    assert len(taken(Backlog(jobs, 8, share_passes=False))) == 5
    backlog = Backlog(jobs, 8, share_passes=True)
    assert taken(backlog) == ["a", "other"]
    backlog.ended(jobs[0])
    assert taken(backlog) == ["b"]
    backlog.filled_cache(jobs[1])
    assert taken(backlog) == ["c", "d"]


@pytest.mark.parametrize(("free", "workers"), [(0, 1), (2 * GB, 4), (100 * GB, 64)])
def test_there_are_no_more_workers_than_memory_holds(monkeypatch, free, workers):
    monkeypatch.setattr(zoo, "free_bytes", lambda: free)
    assert zoo.count_workers(Options(jobs=64), 1000) == workers


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": b"0::/pod/box\n",
            "sys/fs/cgroup/pod/box/memory.max": b"max\n",
            "sys/fs/cgroup/pod/memory.max": b"9000\n",
            "sys/fs/cgroup/pod/memory.current": b"5000\n",
            "sys/fs/cgroup/pod/memory.stat": b"anon 4700\nactive_file 100\ninactive_file 200\n",
        },
        {
            "proc/self/cgroup": b"4:memory:/docker/unseen\n1:cpu,cpuacct:/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": b"9000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": b"5000\n",
            "sys/fs/cgroup/memory/memory.stat": b"inactive_file 1\ntotal_inactive_file 300\n",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_a_container_limits_the_memory(tmp_path, files):
    assert free_bytes(tmp_path) > 9000
    assert free_bytes(write(tmp_path, files)) == 4300
