"""Rules that make activations and normalizations of their written-out forms."""
