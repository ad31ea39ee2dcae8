"""What the low-precision passes are written with."""
