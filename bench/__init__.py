"""Turnkeeper's benchmarks. `python -m bench --help` lists the suites."""
