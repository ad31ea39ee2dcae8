"""Random tests of graphmill. Like the benchmarks, they are not installed."""
