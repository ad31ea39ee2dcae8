"""Passes that change or protect what a model shows to its users."""
