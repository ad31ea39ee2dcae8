"""Moves whose operator runs on the integers cast to float. They change the rounding."""
