"""The package in examples/plugin, built from its pyproject.toml into a folder of the test's."""

import ensurepip
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest
from builds import task_runs

from graphmill.testing import parse_proto

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples" / "plugin"
MODEL = (
    "g (float[N,3] x) => (float[N,3] y) <float c = {2}> { m = Mul(x, c) s = Sign(m) y = Exp(s) }"
)


def python(*arguments, path, cwd, **environment):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), **environment}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """An installer would fetch setuptools, so this runs the one that Python 3.11 comes with."""
    wheels = sysconfig.get_config_var("WHEEL_PKG_DIR") or Path(ensurepip.__path__[0], "_bundled")
    backend = list(Path(wheels).glob("setuptools-*.whl"))
    if not backend and not find_spec("setuptools"):
        pytest.skip("building the package needs setuptools")
    source = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("source") / "plugin")
    site = tmp_path_factory.mktemp("site")
    commands = ["build_py", "--build-lib", site, "egg_info", "--egg-base", site]
    python("-c", "import setuptools; setuptools.setup()", *commands, path=backend, cwd=source)
    return site


@pytest.mark.parametrize("flags", [["--direct"], pytest.param([], marks=pytest.mark.slow)])
def test_its_rule_joins_the_pipeline_and_its_pass_runs_by_name(site, tmp_path, flags):
    source = parse_proto(MODEL)
    for node in source.graph.node:
        node.doc_string = "a stack trace"
    source.graph.node.append(onnx.helper.make_node("Abs", ["x"], ["z"], doc_string="kept"))
    source.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, ["N", 3]))
    onnx.save(source, tmp_path / "in.onnx")
    command = ["-m", "graphmill", "optimize", "in.onnx", "out.onnx", "--json", *flags]
    command += ["--passes", "common-optimizations,strip-docs:keep=[Abs]"]
    output = python(*command, path=[site], cwd=tmp_path, GRAPHMILL_HOME=str(tmp_path / "home"))

    [model] = json.loads(output)["models"]
    assert (model["status"], model["disabled_rules"]) == ("verified", [])
    assert any(step["fired"] == {"sign-of-scaled": 1} for step in model["passes"])
    docs = {node.op_type: node.doc_string for node in onnx.load(tmp_path / "out.onnx").graph.node}
    assert docs == {"Sign": "", "Exp": "", "Abs": "kept"}
    if not flags:
        tasks = task_runs(tmp_path / "home", model["name"])
        for name in ("plugin-rules", "strip-docs"):
            assert [state for task, state in tasks if name in task] == ["Completed"]


@pytest.mark.slow
def test_its_options_are_listed_and_its_own_tests_pass(site, tmp_path):
    listed = python("-m", "graphmill", "passes", "strip-docs", "--json", path=[site], cwd=tmp_path)
    [option] = json.loads(listed)[0]["options"]
    assert (option["name"], option["help"]) == ("keep", "Operators that keep theirs.")
    shutil.copy(PACKAGE / "test_acme_rules.py", tmp_path)
    assert "2 passed" in python("-m", "pytest", "-q", path=[site], cwd=tmp_path)
