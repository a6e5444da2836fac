"""Limits on consecutive faults and on the sustained fault rate."""

import math
from collections import deque

from serving.common.errors import UserError

MIN_WINDOW_TICKS = 100


class FaultMonitor:
    """Counts faults, consecutively and in a sliding window of ticks.

    Args:
        max_faults: The number of consecutive faults that stops the loop.
        max_fault_rate: The largest permitted fraction of faults in the window.
    """

    def __init__(self, max_faults: int, max_fault_rate: float) -> None:
        self._max_faults = max_faults
        self._max_fault_rate = max_fault_rate
        # One burst that `max_faults` permits must not exceed the rate limit by itself.
        self._window_ticks = max(MIN_WINDOW_TICKS, math.ceil(max_faults / max_fault_rate))
        self._fault_ticks: deque[int] = deque()
        self._tick_count = 0
        self._consecutive_count = 0

    def record_tick(self, fault: str) -> None:
        """Counts one tick. `fault` describes its fault, or is empty.

        Raises:
            UserError: A limit is exceeded.
        """
        self._tick_count += 1
        if not fault:
            self._consecutive_count = 0
            return
        self._consecutive_count += 1
        if self._consecutive_count >= self._max_faults:
            raise UserError(f"stopped after {self._consecutive_count} faults in a row: {fault}")

        self._fault_ticks.append(self._tick_count)
        while self._fault_ticks[0] <= self._tick_count - self._window_ticks:
            self._fault_ticks.popleft()
        if len(self._fault_ticks) / self._window_ticks > self._max_fault_rate:
            raise UserError(
                f"stopped after {len(self._fault_ticks)} faults in the last "
                f"{min(self._tick_count, self._window_ticks)} ticks, a fault rate above "
                f"--max_fault_rate={self._max_fault_rate:g}: {fault}"
            )
