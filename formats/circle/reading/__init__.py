"""A checked, read-only view of a Circle or TFLite file."""

from graphmill.formats.circle.reading.file import read_file
from graphmill.formats.circle.reading.model import File, Operator, Signature, Subgraph
from graphmill.formats.circle.reading.operand import Operand
from graphmill.formats.circle.reading.options import Options
from graphmill.formats.circle.reading.quantization import Quantization

__all__ = [
    "File",
    "Operand",
    "Operator",
    "Options",
    "Quantization",
    "Signature",
    "Subgraph",
    "read_file",
]
