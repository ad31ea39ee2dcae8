"""Prefect flows and the private server."""
