"""Timing whole processes."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

HELDOUT = [sys.executable, "-c", "from heldout.cli.main import main; main()"]


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float


def measure(command, **options):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"Failed: {command}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(seconds, usage.ru_maxrss * unit / 1e6, output, usage.ru_utime + usage.ru_stime)


def python(code, *arguments):
    return [sys.executable, "-W", "ignore", "-c", code, *arguments]
