"""graphmill and five other optimizers, side by side. See docs/benchmarks.md."""
