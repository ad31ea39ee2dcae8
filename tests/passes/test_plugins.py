import json
import os
import subprocess
import sys

import onnx
import pytest

from graphmill.testing import parse_proto

PLUGIN = '''
from graphmill.ir import Value
from graphmill.passes import op, p, rule

@rule(op.Sign(op.Tanh(p.x)))
def sign_of_tanh(m, x: Value):
    """Sign(Tanh(x)) -> Sign(x)"""
    return m.op.Sign(x)

@rule(op.Floor(op.Sign(p.x)), enabled=False)
def floor_of_sign(m, x: Value):
    """Floor(Sign(x)) -> Sign(x)"""
    return m.op.Sign(x)
'''


def optimize(folder, plugin, *flags):
    info = folder / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphmill.plugins]\nacme = acme_rules\n")
    (folder / "acme_rules.py").write_text(plugin)
    text = "g (float[N] x) => (float[N] y) { t = Tanh(x) s = Sign(t) y = Floor(s) }"
    onnx.save(parse_proto(text), folder / "in.onnx")
    command = ["-m", "graphmill", "optimize", "in.onnx", "out.onnx", "--direct", "--json", *flags]
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    return subprocess.run(
        [sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("flags", "fired"),
    [
        ([], {"sign-of-tanh": 1}),
        (["--enable", "floor-of-sign"], {"sign-of-tanh": 1, "floor-of-sign": 1}),
    ],
)
def test_a_plugins_rules_join_the_default_pipeline(tmp_path, flags, fired):
    [model] = json.loads(optimize(tmp_path, PLUGIN, *flags).stdout)["models"]
    [step] = [step for step in model["passes"] if step["name"] == "plugin-rules"]
    assert (model["status"], step["fired"]) == ("verified", fired)


def test_a_plugin_that_does_not_load_is_named(tmp_path):
    process = optimize(tmp_path, "import nothing_of_the_kind")
    assert process.returncode == 2
    assert 'plug-in "acme" does not load' in process.stderr
    assert "Traceback" not in process.stderr
