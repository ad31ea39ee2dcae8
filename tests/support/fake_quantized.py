"""Quantized graphs as text, and what onnxruntime computes for them."""

import numpy as np
import onnx
from plain_runs import run_plainly
from single_pass import run_pass

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.ir import editing
from graphmill.ir.builder import Builder
from graphmill.passes import find_pass
from graphmill.testing import parse_proto


def source(text, opset=21):
    """`FQ` stands for FakeQuantize, and `ms.` for onnxruntime's own domain."""
    imports = f'"": {opset}' + (', "com.microsoft": 1' if "ms." in text else "")
    text = text.replace("ms.", "com.microsoft.").replace("FQ", "graphmill.FakeQuantize")
    text = text.replace(" DQ", " DequantizeLinear").replace(" Q(", " QuantizeLinear(")
    text = text.replace(" Q<", " QuantizeLinear<")
    return parse_proto(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def graph(text, opset=21):
    return from_proto(source(text, opset))


def node_of(model, output):
    return next(node for node in model.walk() if output in [v.name for v in node.outputs])


def ops(model):
    short = {"FakeQuantize": "FQ", "QuantizeLinear": "Q", "DequantizeLinear": "DQ"}
    return " ".join(short.get(node.op_type, node.op_type) for node in model.walk())


def replace_output(model, stage):
    """Replace the last node by what `stage` makes of a builder and that node."""
    node, builder = model.outputs[0].producer, Builder(model)
    value = stage(builder, node)
    builder.commit([value], before=node, hint="new")
    editing.substitute([(node.output, value)], by="test")
    editing.remove_dead([node])
    return model


def feeds(proto):
    rng, made = np.random.default_rng(0), {}
    for info in proto.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        shape = [dim.dim_value or 2 for dim in info.type.tensor_type.shape.dim]
        whole = rng.integers(0, 2 if dtype.kind == "b" else 256, shape)
        made[info.name] = np.asarray(rng.normal(0, 2, shape) if dtype.kind == "f" else whole, dtype)
    return made


def run(proto, given=None):
    return run_plainly(proto, given or feeds(proto))


def apply(name, model):
    return run_pass(find_pass(name), model)


def written(model):
    """The model in standard operators, checked."""
    apply("fq-to-qdq", model)
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def assert_computes(model, reference, tolerance=0):
    given = feeds(reference)
    for actual, expected in zip(run(written(model), given), run(reference, given), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert len(np.unique(expected)) > 1
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), 0, tolerance)


def reasons(record):
    return [reason for declined in record.declined.values() for reason in declined]
