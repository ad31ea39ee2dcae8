"""Files on S3 and on the Hugging Face Hub. Their clients are imported on first use."""

from graphmill.planning.remote.urls import is_url

__all__ = ["is_url"]
