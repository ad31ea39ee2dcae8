"""Finding dead channels and cutting them out."""
