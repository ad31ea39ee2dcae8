import os
import subprocess
import sys
import time

import psutil
import pytest
from builds import is_running, wait_for

from graphmill.pipeline.child import Died, Reported, Returned, report
from graphmill.pipeline.pool import Pool, WorkerDied, run_isolated


def test_a_call_runs_in_another_process():
    assert run_isolated(os.getpid, timeout=60) != os.getpid()


def test_an_error_comes_back_with_its_traceback():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        run_isolated(int, "x", timeout=60)
    assert "Traceback" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("function", "argument", "cause"),
    [
        ("os:_exit", 3, "exited with status 3"),
        ("ctypes:string_at", 0, r"crashed \(Segmentation fault"),
        ("signal:raise_signal", 9, "was killed, perhaps for lack of memory"),
    ],
)
def test_a_death_is_explained(function, argument, cause):
    with pytest.raises(WorkerDied, match=cause):
        run_isolated(function, argument, timeout=60)


def test_a_time_out_loses_one_call_and_the_pool_goes_on():
    with Pool() as pool:
        pool.submit("slow", time.sleep, 600, timeout=0.1)
        pool.submit("quick", abs, -1, timeout=60)
        events = dict([pool.wait(60), pool.wait(60)])
        assert events == {"slow": Died("timed out after 0.1 s", True), "quick": Returned(1)}
        assert pool.call(abs, -2, timeout=60) == 2


def test_workers_last_and_one_that_died_idle_is_replaced():
    with Pool() as pool:
        worker = psutil.Process(pool.call(os.getpid, timeout=60))
        assert pool.call(os.getpid, timeout=60) == worker.pid
        worker.kill()
        wait_for(lambda: not worker.is_running())
        assert pool.call(os.getpid, timeout=60) != worker.pid


def test_reports_arrive_and_prints_stay_off_standard_output(capfd):
    with Pool() as pool:
        pool.submit("a", report, "half way", timeout=60)
        assert [pool.wait(60), pool.wait(60)] == [
            ("a", Reported("half way")),
            ("a", Returned(None)),
        ]
        pool.call(os.write, 1, b"noise", timeout=60)
    assert capfd.readouterr() == ("", "noise")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes the GIL to end a worker")
def test_a_worker_that_holds_the_gil_dies_with_its_parent():
    script = """
from graphmill.pipeline.pool import run_isolated
hang = "import ctypes, os; os.write(2, b'%d\\\\n' % os.getpid()); ctypes.PyDLL(None).sleep(600)"
run_isolated(exec, hang, timeout=600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stderr.readline()))
        parent.kill()
    wait_for(lambda: not is_running(worker), 30)
