"""Speed beside the alternatives: ``python -m benchmarks.speed --help``."""
