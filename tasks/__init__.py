"""Prefect tasks and their cache policy."""
