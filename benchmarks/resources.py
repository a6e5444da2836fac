"""Time and memory measurements. Both tf-eddpg's and the peers' environment import this module."""

import re
import time
from collections.abc import Callable
from pathlib import Path


def measure_seconds(operation: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    operation()
    return time.perf_counter() - start_time


def get_peak_megabytes() -> float:
    """Reads `VmHWM`, because `ru_maxrss` includes the parent's memory from before `exec`."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
