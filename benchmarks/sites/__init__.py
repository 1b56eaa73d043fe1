"""Real sites, from two paths: ``python -m benchmarks.sites``."""
