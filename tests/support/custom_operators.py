"""A real library of custom operators, and a model that needs it."""

import subprocess
from pathlib import Path

import numpy as np
import onnx


def compile_library(path, factor=2, domain="mine"):
    source = Path(__file__).with_name("custom_operator.c")
    flags = ["-shared", "-fPIC", "-ffreestanding", "-nostdlib"]  # So that the compiler is enough.
    flags += [f"-DFACTOR={factor}", f'-DDOMAIN="{domain}"']
    subprocess.run(["gcc", *flags, source, "-o", path], check=True)
    return path


def custom_model(body="a = Identity(x) b = mine.Scale(a) c = Identity(b) y = MatMul(c, w)"):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17, "mine" : 1, "yours" : 1]>'
        f"g (float[N,64] x) => (float[N,64] y) {{ {body} }}"
    )
    weight = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def save_custom_zoo(folder):
    """`m.onnx`, with calibration samples."""
    (folder / "m.calibration").mkdir(parents=True)
    for n, x in enumerate(np.random.default_rng(0).normal(size=(4, 8, 64))):
        np.savez(folder / "m.calibration" / f"{n}.npz", x=x)
    model = custom_model()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("b", 1, ["N", 64]))
    onnx.save(model, folder / "m.onnx")
    return folder
