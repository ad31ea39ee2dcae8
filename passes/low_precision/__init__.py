"""The pipeline that keeps a quantized graph on integers."""
