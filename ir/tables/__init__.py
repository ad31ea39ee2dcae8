"""A model as three tables and a header: the form in which it is stored, and digested."""

from graphmill.ir.tables.columns import FORMAT, Tables
from graphmill.ir.tables.decoding import from_tables
from graphmill.ir.tables.encoding import graph_digest, to_tables

__all__ = ["FORMAT", "Tables", "from_tables", "graph_digest", "to_tables"]
