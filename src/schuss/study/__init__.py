"""A comparison: the search, the runs and the verdict."""
