"""Changing the element types that a model computes in and stores."""
