"""Runs one test over a matrix of values, modes and distribution strategies."""
