"""Keeps clusters of workers for cases, and makes one verdict of their outcomes."""
