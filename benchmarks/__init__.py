"""Run from the project's root, as `python -m benchmarks.latency`. Each exits 1 if it misses a target."""
