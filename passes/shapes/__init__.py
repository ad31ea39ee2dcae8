"""Rules on shape arithmetic and broadcasting."""
