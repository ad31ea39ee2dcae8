"""The intermediate representation: graphs in memory, as Arrow tables, and in the store."""

from graphmill.ir.dims import Dim, Expr, Shape
from graphmill.ir.dtypes import Array, DType
from graphmill.ir.errors import ModelError
from graphmill.ir.graph import Graph, Port
from graphmill.ir.header import Function, Header
from graphmill.ir.node import Node
from graphmill.ir.tensor import Tensor
from graphmill.ir.types import Declared, Type
from graphmill.ir.value import Const, Value

__all__ = [
    "Array",
    "Const",
    "DType",
    "Declared",
    "Dim",
    "Expr",
    "Function",
    "Graph",
    "Header",
    "ModelError",
    "Node",
    "Port",
    "Shape",
    "Tensor",
    "Type",
    "Value",
]
