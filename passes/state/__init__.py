"""Passes that make a model carry state from call to call."""
