"""The cases of benchmark.py."""
