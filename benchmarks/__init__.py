"""Accuracy and speed benchmarks: `python -m benchmarks --help`."""
