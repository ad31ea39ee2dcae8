import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphmill.testing import parse_proto


@pytest.mark.slow
def test_the_comparison_writes_its_table_and_plot(tmp_path):
    text = "g (float[N] x) => (float[N] y) { a = Neg(x) b = Neg(a) y = Tanh(b) }"
    (tmp_path / "a|b.inputs").mkdir()
    np.savez(tmp_path / "a|b.inputs" / "0.npz", x=np.ones(3, np.float32))
    onnx.save(parse_proto(text), tmp_path / "a|b.onnx")
    flags = ["--tools", "onnxruntime", "graphmill", "--latency", "1"]
    command = [sys.executable, "-m", "benchmarks", tmp_path, tmp_path / "out", *flags]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    tables = (tmp_path / "out" / "results.md").read_text()
    assert "| a\\|b | 3 | 3 | 1 |" in tables
    assert "graphmill rerun" in tables and "graphmill: latency" in tables
    assert "a|b" in (tmp_path / "out" / "nodes.svg").read_text()
