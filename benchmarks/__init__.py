"""Benchmarks. Run each from the top of the repository, as ``uv run --all-extras python -m benchmarks.speed``.

The scripts share `workloads` (models and data), `timing` (a job in a process of its own, in Python or R),
`rscript` (running R) and `pages` (writing figures into the docs).
They need a POSIX system, and Linux to measure memory.
"""
