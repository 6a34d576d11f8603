"""A verdict in words, code and tables."""
