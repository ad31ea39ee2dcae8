"""Models with filters of zeros, and the check that pruning keeps their results."""

import numpy as np
import onnx
from single_pass import run_pass

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import find_pass
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing import parse_proto


def network(text, *, opset=18, fill=0.0, **dead):
    """Each keyword names a constant, and gives the index of the entries that become `fill`."""
    proto = parse_proto(text, opset=opset)
    for tensor in proto.graph.initializer:
        if tensor.name in dead:
            array = onnx.numpy_helper.to_array(tensor).copy()
            array[dead[tensor.name]] = fill
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return proto


def assert_same_results(source, model):
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    verdict = verify_protos(source, result, Settings())
    assert verdict.outcome is Outcome.EQUAL, verdict.reason


def prune(source, kind="pruning", **options):
    """The pruned model, which gives the source's results, and the record of the run."""
    model = from_proto(source)
    record = run_pass(find_pass(kind), model, **options)
    assert_same_results(source, model)
    assert record.changed == (to_proto(model) != to_proto(from_proto(source)))
    return model, record


def weight_shapes(model):
    layers = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    return [node.inputs[1].shape for node in model.walk() if node.op in layers]


COLUMNS = np.s_[:, [1, 2]]
