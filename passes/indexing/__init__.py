"""Rules on slicing, gathering, joining and reducing."""
