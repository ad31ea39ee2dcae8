"""Keeping the cache within its limit. This reads the cache's layout and none of its formats."""
