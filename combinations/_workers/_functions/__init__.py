"""Runs a function in each task of a cluster, for `multi_process_runner` and a fixture's `run`."""
