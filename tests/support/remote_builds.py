"""Models as bytes, and runs over them in this process."""

import io
import os
import subprocess
import sys

import numpy as np
import onnx
from small_models import small_model

from graphmill.pipeline.direct import build_directly
from graphmill.planning.options import Options
from graphmill.planning.plan import make_plan

MODEL = small_model().SerializeToString()
OTHER_MODEL = small_model("t = Neg(x) y = Identity(t)").SerializeToString()


def with_data(location, fill):
    """The bytes of a model that multiplies by a matrix of `fill`, and those of its data."""
    model = small_model("t = MatMul(x, w) y = MatMul(t, v)")
    data = np.full(3 * 512, fill, np.float32).tobytes()
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[3, 512], data_location=1)
    weight.external_data.add(key="location", value=location)
    ones = onnx.numpy_helper.from_array(np.ones((512, 3), np.float32), "v")
    model.graph.initializer.append(ones)
    return model.SerializeToString(), data


def sample(fill):
    np.savez(file := io.BytesIO(), x=np.full((2, 3), fill, np.float32))
    return file.getvalue()


def plan(source, destination, **options):
    return make_plan(str(source), str(destination), Options(**options))


def run(source, destination, **options):
    """Each model's status, or the reason of its failure."""
    planned = plan(source, destination, **options)
    results = [*planned.settled, *(build_directly(job, 1) for job in planned.stale)]
    return {r.name: r.reason if r.status == "failed" else str(r.status) for r in results}


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "graphmill", *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


def all_bytes(*folders):
    return b"".join(p.read_bytes() for folder in folders for p in folder.rglob("*") if p.is_file())
