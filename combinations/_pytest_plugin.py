"""Connects generated cases to pytest."""
