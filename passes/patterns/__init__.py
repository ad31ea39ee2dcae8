"""The pattern language of rules."""
