"""Replacing computations on constants by their results."""
