"""Lets the processes that a launcher started host the workers, with rank 0 as the main process.

Every rank runs the suite. Rank 0, the leader, runs each worker case as it would on one machine,
except that the order for worker N goes to the server of rank N. The others, its followers, skip
that case when it is over.

    key         proves that two ranks belong to one user
    rendezvous  connects each follower to the leader
    link        carries a worker's descriptors over that connection
    job         the leader and the followers, from their meeting to their exit code
    seats       which ranks share a machine, or its cards
"""
