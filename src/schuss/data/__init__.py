"""Data sets: tables, images and test functions, and how their rows are divided."""
