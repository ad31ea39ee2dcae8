"""Passes that annotate, check, order and write a model, and change none of its results."""
