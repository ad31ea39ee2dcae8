"""Rules on views and Transposes."""
