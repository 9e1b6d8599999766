"""Keeps a set-up that runs in several processes from destroying a user's file.

A set-up that saves a file, overwrites it and later puts it back is safe once. The second to run
saves what the first has written. So a `_guard` sees each change before it is made, and asks the
main process's `_claims` whether another process has that file. If that stops a teardown, the main
process puts the file back from its `_originals`.
"""
