"""The test kit for passes and rules, ours and those of plug-ins. Models are ONNX text."""

from graphmill.testing.assertions import assert_rewrites, assert_unchanged
from graphmill.testing.text import parse_model, parse_proto

__all__ = ["assert_rewrites", "assert_unchanged", "parse_model", "parse_proto"]
