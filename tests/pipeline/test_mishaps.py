"""No partial model is visible, no output is lost, and the next run gives the same bytes."""

import os
import subprocess
import sys

import pytest
from builds import SUPPORT, finish, own_mounts, save_model, save_zoo, start_optimize
from zoo_files import contents

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["kill", "interrupt", "fill"])
def test_an_accident_at_any_write(tmp_path, kind):
    command = [*(own_mounts() if kind == "fill" else ()), sys.executable, "-m", "mishaps", kind]
    environment = {**os.environ, "PYTHONPATH": str(SUPPORT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    moments = len(done.stdout.split())
    assert done.returncode == 0, f"after {moments} moments:\n{done.stderr}"
    assert moments > 10


def test_a_worker_that_crashes_or_hangs_leaves_the_earlier_output(tmp_path):
    def run(*flags):
        return finish(start_optimize(tmp_path, "--direct", "--jobs", "1", "--passes", *flags))

    def models():
        return {name: data for name, data in contents(tmp_path / "out").items() if ".onnx" in name}

    zoo = save_zoo(tmp_path / "zoo", "segfault", "hang")
    assert run("conv-mul")[0] == 0
    earlier = models()
    save_model(zoo / "fine.onnx")
    status, results, _ = run("conv-mul,misbehave", "--timeout", "4")
    assert status == 1 and "timed out" in results["hang"]["reason"]
    assert models().items() > earlier.items()
    assert not list(tmp_path.glob("out/.graphmill/staging/*"))
    assert run("conv-mul", "--force")[0] == 0
    assert models().items() > earlier.items()
