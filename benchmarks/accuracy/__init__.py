"""Accuracy from incomplete labels: ``python -m benchmarks.accuracy --help``."""
