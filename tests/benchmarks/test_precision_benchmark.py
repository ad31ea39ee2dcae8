import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphmill.testing import parse_proto


@pytest.mark.slow
def test_precisions_are_scored_beside_their_peers(tmp_path):
    text = "g (float[N,64] x) => (float[N,64] y) <float[64,64] w> { y = MatMul(x, w) }"
    model = parse_proto(text)
    onnx.save(model, tmp_path / "m.onnx")
    x = np.random.default_rng(0).uniform(-1, 1, (8, 64)).astype(np.float32)
    label = (x @ onnx.numpy_helper.to_array(model.graph.initializer[0])).argmax(-1)
    for folder, extra in (("m.calibration", {}), ("m.evaluation", {"label": label})):
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "0.npz", x=x, **extra)
    flags = ["--precisions", "fp16", "int8-dynamic", "--tools", "graphmill", "ort-dynamic"]
    command = [sys.executable, "-m", "benchmarks.precision", tmp_path, tmp_path / "out", *flags]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    lines = (tmp_path / "out" / "precision.md").read_text().splitlines()[2:]
    half, ours, peer = (line.split(" | ")[3:8] for line in lines)
    assert half[0] == "100.0" and float(half[1]) > 60 and float(half[2]) < 0.55
    assert (ours[4], peer[4]) == ("yes", "no")
