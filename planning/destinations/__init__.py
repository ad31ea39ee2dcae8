"""Where a run writes: a folder, or a prefix on S3."""

from pathlib import Path

from graphmill.planning.destinations.base import Destination
from graphmill.planning.destinations.local import LocalDestination
from graphmill.planning.destinations.s3 import S3Destination
from graphmill.planning.job import Job
from graphmill.planning.remote.urls import is_url

__all__ = ["Destination", "destination_of", "open_destination"]


def open_destination(location: str) -> Destination:
    """Creates nothing and sends no request. Raises UsageError for a URL that cannot be one."""
    return S3Destination(location) if is_url(location) else LocalDestination(Path(location))


def destination_of(job: Job) -> Destination:
    if job.destination_url:
        return S3Destination(job.destination_url)
    return LocalDestination(job.destination)
