"""Timing things side by side."""

import resource
import time
from statistics import median


def race(contenders, rounds=7):
    """Return each function's median seconds. They take turns, so drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: median(own[1:]) for name, own in times.items()}


def timed(run):
    """Return a function's seconds and result."""
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def peak_memory():
    """Return this process's highest resident memory so far, in GB, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
