"""Passes that change the batch size, or free the shapes that a model has hard-coded."""
