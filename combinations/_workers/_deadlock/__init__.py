"""Finds out that workers wait for each other, and that nothing can wake any of them.

While a request is unanswered, the parent's `watch.Watch` asks each worker for a snapshot, which a
spare thread of the worker takes (`probe`). A worker is still if each of its threads

- waits for a peer, as the backend's `waits.WaitReader` can tell,
- only carries messages between workers, or
- sleeps on a lock that only another thread of its process can release, with no timer running.

Any other thread might yet wake a peer: it computes, sleeps, reads or waits for a child process.
One snapshot proves nothing, since a message may be on its way. So it is a deadlock only if all
workers are still several times in a row, and no thread ran and no byte arrived in between.
"""
