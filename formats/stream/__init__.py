"""Stream archives: a whole graph with its weights in one file, which is written without seeking."""

from graphmill.formats.stream.reading import Archive, read_archive
from graphmill.formats.stream.writing import archive_chunks

__all__ = ["Archive", "archive_chunks", "read_archive"]
