"""Writes the pass reference in docs/reference, and the operator table of docs/tflite.md."""
