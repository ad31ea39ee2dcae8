"""Importing Circle and TFLite files."""
