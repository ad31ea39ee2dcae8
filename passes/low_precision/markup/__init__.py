"""The passes that mark which integer types, intervals and granularities a graph allows."""
