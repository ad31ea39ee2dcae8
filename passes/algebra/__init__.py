"""Rules that remove nodes without effect and apply algebraic identities."""
