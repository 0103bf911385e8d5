"""The benchmark: `python -m tests.bench --help`. docs/performance.md describes the method."""
