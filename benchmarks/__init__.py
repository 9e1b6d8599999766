"""Speed and memory, each workload beside its peers. Run `python -m benchmarks`."""
