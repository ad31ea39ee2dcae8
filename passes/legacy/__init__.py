"""Fitting a model to an older runtime."""
