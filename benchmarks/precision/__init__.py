"""The precisions and their peers, on labelled data."""
