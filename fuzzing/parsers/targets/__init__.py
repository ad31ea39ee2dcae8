"""For each parser: its seeds, its mutations, and what the product does with a file."""
