"""How time grows with the size of a graph."""
