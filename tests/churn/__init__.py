"""Churn with faults on real servers: `python -m tests.churn --minutes 10`.

Two controllers follow a real API server and write to BIND, both through proxies. `workload` edits
objects, `faults` breaks things meanwhile, and `judge` compares the zone with `protodns render`.
The seed fixes the edits and the faults, but not how they interleave.
"""
