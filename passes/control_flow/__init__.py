"""Passes over If, Loop and Scan."""
