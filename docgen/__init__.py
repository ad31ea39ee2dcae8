"""Writes the pass reference in docs/reference from the registry and examples/passes."""
