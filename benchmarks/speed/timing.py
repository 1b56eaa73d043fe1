"""Timing things side by side."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile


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


def command(*arguments, folder=None):
    """Run a command with one thread; return its seconds, and its largest process's memory in GB."""
    how = {'env': os.environ | {'OMP_NUM_THREADS': '1'}, 'cwd': folder}
    how['env']['PYTHONPATH'] = str(Path(__file__).parents[2])
    program = Path(sys.executable).with_name(arguments[0])
    with TemporaryFile('w+') as log:
        start = time.perf_counter()
        child = subprocess.Popen([program, *map(str, arguments[1:])], stdout=log, stderr=log, **how)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(log.read()[-3000:])
    return time.perf_counter() - start, usage.ru_maxrss / 2**20
