"""ONNX files and messages to graphs and back, without loss."""

from graphmill.formats.onnx.exporter import to_proto
from graphmill.formats.onnx.external import data_files
from graphmill.formats.onnx.importer import from_proto
from graphmill.formats.onnx.reading import data_files_of, read_model
from graphmill.formats.onnx.writing import ExternalData, write_model

__all__ = [
    "ExternalData",
    "data_files",
    "data_files_of",
    "from_proto",
    "read_model",
    "to_proto",
    "write_model",
]
