"""Fetch an object from a user's Python file, which is named as `file.py:name`."""
