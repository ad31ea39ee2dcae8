"""Converting a model in memory, and running it."""

import onnxruntime

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Manager, PassContext
from graphmill.passes.opsets.targets import LowerOpset, RaiseOpset


def converted(proto, opset, context=None):
    model = from_proto(proto)
    manager = Manager()
    manager.register_pass(RaiseOpset, opset=opset)
    manager.register_pass(LowerOpset, opset=opset)
    manager.run_passes(model, context or PassContext())
    return to_proto(model)


def outputs_of(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
