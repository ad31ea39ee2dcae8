"""Differential testing: random valid graphs, optimized and compared with their sources."""
