"""Writing a quantized graph as standard ONNX that onnxruntime runs on integers, and safely."""
