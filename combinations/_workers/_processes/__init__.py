"""Starts worker processes, talks to them and stops them.

    in the parent   _group holds each worker's _process, and gets it from one of the _servers
    in between      _server forks and reaps the workers; _messages go over a _channel
    in a worker     _worker is its loop, and _parent is its end of the channel

Every channel is a socket pair, which has no address that another process could reach.
"""
