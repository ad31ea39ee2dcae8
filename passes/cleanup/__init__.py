"""Passes that remove what a model does not need, or holds twice."""
