"""What all passes are made of and run by."""
