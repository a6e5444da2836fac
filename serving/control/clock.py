"""Periodic deadlines on the monotonic clock."""

import math
import time

SPIN_SECONDS = 180e-6  # longer than a sleep usually overshoots


class Ticker:
    """Wakes on a fixed grid of deadlines, so that timing errors do not accumulate.

    Attributes:
        period: Seconds between deadlines.
        missed_count: The number of deadlines that were skipped.
    """

    def __init__(self, period: float) -> None:
        self.period = period
        self.missed_count = 0
        self._deadline: float | None = None

    def reset(self) -> None:
        """Starts a new grid at the next call of `wait_for_tick`."""
        self._deadline = None

    def wait_for_tick(self) -> float:
        """Blocks until the next deadline. Returns the lateness of the wake-up, in seconds."""
        if self._deadline is None:
            self._deadline = time.perf_counter()
            return 0.0
        deadline = self._deadline + self.period
        # An overdue tick is skipped: running it now would send two actions in a burst.
        deadline += self._skip_ticks(math.ceil((time.perf_counter() - deadline) / self.period))
        if (sleep_seconds := deadline - time.perf_counter() - SPIN_SECONDS) > 0:
            time.sleep(sleep_seconds)
        while (wake_time := time.perf_counter()) < deadline:
            pass
        lateness = wake_time - deadline
        self._deadline = deadline + self._skip_ticks(math.floor(lateness / self.period))
        return lateness

    def _skip_ticks(self, tick_count: int) -> float:
        """Counts the ticks as missed, and returns their duration."""
        tick_count = max(tick_count, 0)
        self.missed_count += tick_count
        return tick_count * self.period
