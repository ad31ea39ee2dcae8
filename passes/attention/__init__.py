"""Rules on attention and rotary embeddings."""
