"""Runs that meet an accident at each of their writes in turn: `python -m mishaps KIND`.

A run is a fork of this process, which has done the imports, and builds without a worker. It
replaces the output of one model, adds another, and leaves a third alone.
"""

import errno
import os
import shutil
import signal
import subprocess
import sys
import traceback
from itertools import count
from pathlib import Path

from builds import save_model
from zoo_files import contents

from graphmill.pipeline.direct import build_directly
from graphmill.pipeline.run import carry_out
from graphmill.planning.conclusion import conclude
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan
from graphmill.planning.runs import read_run

OUT, EARLIER = Path("disk/out"), Path("earlier")
OPTIONS = Options(passes="conv-mul", verify=False, direct=True)
UNHARMED, HARMED, BUG = 0, 1, 2
_WRITING = os.O_WRONLY | os.O_RDWR


def build(plan):
    return [build_directly(job, 1) for job in plan.stale]


def run():
    return carry_out(make_plan("zoo", str(OUT), OPTIONS), build).result


def outputs():
    return {name: content for name, content in contents(OUT).items() if ".onnx" in name}


def in_fork(prepare):
    """`prepare` returns a function that says whether the accident has happened."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (UNHARMED, HARMED, -signal.SIGKILL)
        return status != UNHARMED
    status = BUG
    try:
        has_happened = prepare()
        try:
            reasons = [model.reason for model in run().failed]
        except (UsageError, OSError) as error:  # The command line makes one line of these.
            reasons = [str(error)]
        except KeyboardInterrupt:
            reasons = []
        assert all("No space left" in reason for reason in reasons), reasons
        status = HARMED if reasons or has_happened() else UNHARMED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def before_write(number, accident):
    writes = count()

    def hook(event, arguments):
        is_write = event in ("os.rename", "os.remove") or (
            event == "open" and arguments[2] & _WRITING and not str(arguments[0]).endswith("lock")
        )
        if is_write and next(writes) == number:
            accident()

    sys.addaudithook(hook)
    return lambda: next(writes) > number


def kill(number):
    return in_fork(lambda: before_write(number, lambda: os.kill(os.getpid(), signal.SIGKILL)))


def interrupt(number):
    def ctrl_c():
        raise KeyboardInterrupt

    return in_fork(lambda: before_write(number, ctrl_c))


def fill(number):
    """The disk has a little more room each time. Needs a mount namespace of its own."""
    filler = OUT.with_name("filler")
    with filler.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        file.truncate(file.tell() - 4096 * (number + number**2 // 4))
    try:
        return in_fork(lambda: lambda: False)
    finally:
        filler.unlink()


def check(old, new):
    visible, visible_page = outputs(), (OUT / "report.html").read_bytes()
    for model in ("added.onnx", "changed.onnx", "same.onnx"):
        pair = [model, f"{model}_data"]
        if model in visible:
            assert any(all(visible.get(n) == whole.get(n) for n in pair) for whole in (old, new))
    assert "same.onnx" in visible
    # While its data is replaced, a model is withdrawn. Even a plan alone then puts it in place.
    plan = make_plan("zoo", str(OUT), OPTIONS)
    assert "changed.onnx" in outputs()
    assert visible_page.rstrip().endswith(b"</html>")
    # Reports would take most of the time.
    assert not conclude(plan, build(plan), read_run(plan.destination)).failed
    assert outputs() == new
    assert not make_plan("zoo", str(OUT), OPTIONS).stale
    assert set(contents(OUT)) <= {*new, "report.html"}
    litter = [path for path in OUT.rglob("*") if path.suffix == ".tmp" or "staging/" in str(path)]
    assert not litter, litter


def main(kind):
    OUT.parent.mkdir()
    if kind == "fill":
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", OUT.parent], check=True)
    for name in ("changed", "same"):
        save_model(Path(f"zoo/{name}.onnx"), external=True)
    run()
    old = outputs()
    shutil.copytree(OUT, EARLIER)
    Path("zoo/changed.onnx_data").unlink()
    for seed, name in enumerate(("changed", "added"), 1):
        save_model(Path(f"zoo/{name}.onnx"), seed=seed, external=True)
    run()
    new = outputs()
    for number in count():
        shutil.rmtree(OUT)
        shutil.copytree(EARLIER, OUT)
        has_happened = {"kill": kill, "interrupt": interrupt, "fill": fill}[kind](number)
        print(number, flush=True)
        check(old, new)
        if not has_happened:
            return


if __name__ == "__main__":
    main(sys.argv[1])
