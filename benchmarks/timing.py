"""What the speed benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits


@contextmanager
def threads(count: int) -> Iterator[None]:
    with mock.patch.dict(os.environ, LEADLAB_THREADS=str(count)), threadpool_limits(count):
        yield


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median time. Calls that are repeated get one more first, which loads or compiles the kernels."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return float(np.median(times[-repeats:])), result


def on_one_thread_and_two(call: Callable[[], Any], repeats: int) -> dict[int, tuple[float, Any]]:
    """As `timed`, for each count. The counts take turns, so that neither has the warmer process."""
    runs: dict[int, list[float]] = {1: [], 2: []}
    results = dict.fromkeys(runs)
    for _ in range(1 + repeats):
        for count, times in runs.items():
            with threads(count):
                seconds, results[count] = timed(call)
            times.append(seconds)
    return {count: (float(np.median(times[1:])), results[count]) for count, times in runs.items()}


def python(*arguments: object, **options: Any) -> bytes:
    """Run a new interpreter, and return what it prints."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, **options)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr.decode()}")
    return done.stdout


def peak_memory() -> float:
    """In bytes, on Linux. `getrusage` would count the parent's peak too."""
    status = Path("/proc/self/status")
    return 1024 * float(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else float("nan")


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3f}'.format)}", flush=True)
