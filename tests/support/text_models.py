"""Models from ONNX's textual syntax, for tests that run them."""

import numpy as np
import onnx
import onnx.parser


def parse(text, opset=21, **weights):
    """Add the header, and an initializer for each keyword."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "ai.onnx.ml" : 3, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)
