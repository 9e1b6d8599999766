"""Starts worker processes, talks to them and stops them.

Every channel is a socket pair, which has no address that another process could reach.
"""
