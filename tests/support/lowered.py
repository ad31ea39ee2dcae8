"""Small quantized graphs, lowered and then run on onnxruntime's integer kernels."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import DType
from graphmill.passes import LowerQuantization, Manager, PassContext
from graphmill.runtime.executed import executed_layers
from graphmill.runtime.session import open_session
from graphmill.testing import parse_proto

STEP = 0.05
"""The scale `s` of activations."""
PARAMETERS = (
    f"float s = {{{STEP}}}, float sw = {{0.003}}, uint8 u = {{120}}, uint8 u0 = {{0}}, "
    "int8 i = {-8}, int8 i0 = {0}"
)


def pair(source, target, zero_point="u", scale="s"):
    return f"""
        {target}_q = QuantizeLinear({source}, {scale}, {zero_point})
        {target} = DequantizeLinear({target}_q, {scale}, {zero_point})
    """


def quantized(signature, constants, nodes, opset=18):
    constants = ", ".join(filter(None, [PARAMETERS, constants]))
    return parse_proto(f"g {signature} <{constants}> {{ {nodes} }}", opset=opset)


def run(proto, *, optimize):
    rng, sample = np.random.default_rng(0), {}
    for port in proto.graph.input:
        dtype = DType(port.type.tensor_type.elem_type)
        shape = [dim.dim_value or 3 for dim in port.type.tensor_type.shape.dim]
        spread = 2 if dtype.is_float else 40
        sample[port.name] = np.asarray(rng.normal(0, spread, shape)).astype(dtype.numpy)
    return open_session(proto.SerializeToString(), optimize=optimize).run(sample)


def kernels_of(proto):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder) / "model.onnx")
        return executed_layers(path)


def lower(model, **options):
    manager, context = Manager(), PassContext()
    manager.register_pass(LowerQuantization, **options)
    return context.recorder.record(manager.run_passes(model, context))


class Lowered:
    """The result is valid, final, within `error` of the source, and runs as its report says."""

    def __init__(self, source, error=STEP, **options):
        self.model = from_proto(source)
        self.record = lower(self.model, **options)
        self.layers = self.record.results["lower-quantization"]
        self.proto = to_proto(self.model)
        self.ops = Counter(node.op for node in self.model.walk())
        onnx.checker.check_model(self.proto, full_check=True)
        assert not lower(self.model, **options).changed
        expected = run(source, optimize=False)
        for optimize in (False, True):
            for name, actual in run(self.proto, optimize=optimize).items():
                assert actual.dtype == expected[name].dtype
                np.testing.assert_allclose(actual, expected[name], rtol=0, atol=error * 1.001)
        executed = kernels_of(self.proto)
        self.kernels = [layer.kernel for layer in executed]
        on_integers = sum(layer["integer"] for layer in self.layers)
        assert sum(layer.is_integer for layer in executed) == on_integers

    @property
    def reasons(self):
        return [layer.get("reason") for layer in self.layers]

    def types_read_by(self, op, port=0):
        return {str(node.inputs[port].dtype) for node in self.model.walk() if node.op == op}
