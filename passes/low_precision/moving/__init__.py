"""Decomposing FakeQuantize, and moving the dequantization down through the operators."""
