"""Runs cases and functions in other processes. It knows no framework.

In the parent:    relay -> pool -> rounds -> group -> process -> launch
In between:       server (forks or spawns workers, and outlives the parent to clean up)
What travels:     messages, each with a parcel (code and data) and a context (environment, flags)
In a worker:      worker -> case_worker, with task and barrier
On the way back:  findings -> verdict

A MultiProcessRunner has a group of its own: runner -> runner_jobs -> function_worker, and then
runner_results.

Every channel is a socket pair, which has no address that another process could reach.
"""
