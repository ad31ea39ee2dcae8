"""What to build and where to put it. Imports neither onnx nor Prefect."""
