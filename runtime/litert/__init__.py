"""Verification of TFLite and Circle files against LiteRT."""
