"""Models with custom operators, and a real library of them."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from custom_operators import compile_library, custom_model, save_custom_zoo
from zoo_files import contents

import graphmill
from graphmill.pipeline.direct import build_directly
from graphmill.pipeline.pool import Pool
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan

pytestmark = pytest.mark.slow  # They need a C compiler.


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    compile_library(folder / "twice.so")
    compile_library(folder / "thrice.so", factor=3)
    compile_library(folder / "yours.so", domain="yours")
    return folder


@pytest.fixture(autouse=True)
def workplace(tmp_path, built, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    save_custom_zoo(tmp_path / "zoo")
    monkeypatch.chdir(tmp_path)


def plan(source="zoo", **options):
    return make_plan(source, "out", Options(**options))


def test_several_libraries_verify_a_model():
    model = custom_model("a = mine.Scale(x) b = Identity(a) y = yours.Scale(b)")
    libraries = ["twice.so", "yours.so", "./twice.so"]
    _, report = graphmill.optimize_model(model, custom_ops_library=libraries)
    assert (report.status, report.nodes_after) == ("verified", 2)
    assert graphmill.optimize_model(model)[1].status == "unverified"


@pytest.mark.parametrize("precision", ["fp16", "int8", "int8-dynamic"])
def test_they_are_calibrated_measured_and_timed(precision):
    [job] = plan(custom_ops_library="twice.so", precision=precision, max_latency="10s").stale
    result = build_directly(job, 1)
    assert result.status == "verified", result.reason
    assert result.low_precision.sqnr > 20 and result.low_precision.latency > 0


def test_a_product_with_an_operand_of_unknown_type_is_quantized():
    options = {"precision": "int8-dynamic", "custom_ops_library": "twice.so"}
    _, report = graphmill.optimize_model(custom_model(), **options)
    assert report.status == "verified" and "MatMulInteger" in report.operators_after


def test_only_their_content_makes_a_model_stale():
    [job] = plan(custom_ops_library="twice.so").stale
    assert build_directly(job, 1).status == "verified"
    shutil.copy("twice.so", "moved.so")
    assert plan(custom_ops_library="moved.so").reasons == {}
    assert plan().reasons == {"m.onnx": "the option custom_ops_library changed"}
    shutil.copy("thrice.so", "moved.so")
    assert plan(custom_ops_library="moved.so").reasons == {"m.onnx": "the library moved.so changed"}


def run(*words):
    return subprocess.run(
        [sys.executable, "-m", "graphmill", *words], capture_output=True, text=True
    )


def test_the_commands_take_them(tmp_path):
    flags = ["--custom-ops-library", "twice.so", "--custom-ops-library", "yours.so"]
    assert run("optimize", "zoo", "out", "--direct", "--strict", *flags).returncode == 0
    pair = ["verify", "zoo/m.onnx", "out/m.onnx"]
    assert run(*pair, *flags).returncode == 0
    assert "--custom-ops-library" in run(*pair).stdout
    for command in (pair, ["optimize", "zoo", "other", "--direct"]):
        refused = run(*command, "--custom-ops-library", "zoo/m.onnx")
        assert refused.returncode == 2 and "does not load as a library" in refused.stderr


def test_a_stateful_runner_takes_them():
    model = custom_model("y = mine.Scale(x)")
    stateful, _ = graphmill.optimize_model(
        model, passes="make-stateful:pairs={x: y}", input_shape="x:1,64", verify=False
    )
    runner = graphmill.StatefulRunner(stateful, custom_ops_library="twice.so")
    runner.set_state({"x": np.ones((1, 64), np.float32)})
    runner.run({})
    assert (runner.get_state()["x"] == 2).all()


def test_the_cache_gives_nothing_that_another_library_made(prefect_client_environment, tmp_path):
    def build(worker, library, cache):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copy(library, "lib.so")
        options = {"precision": "int8", "passes": "simplify", "cache_dir": tmp_path / cache}
        [job] = plan(custom_ops_library="lib.so", **options).stale
        result = worker.call("task_builds:run", job, True, timeout=300)
        assert (result.status, result.disabled_rules) == ("verified", [])
        return [step.name for step in result.passes if step.cached], contents(tmp_path / "out")

    with Pool(prefect_client_environment) as worker:
        _, first = build(worker, "twice.so", "cache")
        cached, second = build(worker, "thrice.so", "cache")
        assert "simplify" in cached
        assert first != second == build(worker, "thrice.so", "fresh")[1]
