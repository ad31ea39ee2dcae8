"""Making float models low-precision."""
