"""Rules that write an operator out. All are off by default."""
