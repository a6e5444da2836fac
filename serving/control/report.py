"""The statistics of a control run, in bounded memory."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from serving.control.tick import Tick, TickStatus

BUCKETS_PER_DOUBLING = 32


class Histogram:
    """Durations in logarithmic buckets. Percentiles have an error of about 2%.

    Attributes:
        maximum: The exact longest duration, in seconds.
    """

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.maximum = 0.0

    def add(self, seconds: float) -> None:
        """Counts one duration."""
        self._counts[math.ceil(math.log2(seconds + 1e-9) * BUCKETS_PER_DOUBLING)] += 1
        if seconds > self.maximum:
            self.maximum = seconds

    def percentile(self, percent: float) -> float:
        """Returns the duration in seconds at `percent`, 0 to 100, as `numpy.percentile` does."""
        remaining_count = self._counts.total() * percent / 100
        for bucket in sorted(self._counts):
            remaining_count -= self._counts[bucket]
            if remaining_count <= 0:
                return min(math.pow(2, bucket / BUCKETS_PER_DOUBLING), self.maximum)
        return self.maximum

    def __str__(self) -> str:
        return (
            f"p50 {self.percentile(50) * 1e6:.1f} us, p99 {self.percentile(99) * 1e6:.1f} us, "
            f"max {self.maximum * 1e6:.1f} us"
        )


@dataclass
class Report:
    """The result of `run_controller`.

    Attributes:
        returns: The return of each completed episode of a simulation.
        ticks: The number of completed ticks.
        missed: The number of skipped deadlines.
        faults_by_status: The number of ticks with each status other than `ok`.
        latency: Durations from the start of the read to the end of the write.
        lateness: Durations from the deadline to the wake-up.
        inference: Durations of the policy's computation.
    """

    returns: list[float] = field(default_factory=list)
    ticks: int = 0
    missed: int = 0
    faults_by_status: Counter[TickStatus] = field(default_factory=Counter)
    latency: Histogram = field(default_factory=Histogram)
    lateness: Histogram = field(default_factory=Histogram)
    inference: Histogram = field(default_factory=Histogram)

    @property
    def faults(self) -> int:
        return self.faults_by_status.total()

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns)) if self.returns else math.nan

    def add_tick(self, tick: Tick) -> None:
        """Counts a completed tick."""
        self.ticks += 1
        self.lateness.add(tick.reading.lateness)
        self.latency.add(tick.latency)
        if tick.inference_seconds is not None:
            self.inference.add(tick.inference_seconds)
        if tick.reading.status is not TickStatus.OK:
            self.faults_by_status[tick.reading.status] += 1

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.faults_by_status.items())
        faults = f"{self.faults} ({counts})" if counts else "0"
        lines = [
            f"inference: {self.inference}",
            f"latency (read to written): {self.latency}",
            f"lateness: {self.lateness}",
            f"ticks: {self.ticks}, missed deadlines: {self.missed}, faults: {faults}",
        ]
        if self.returns:
            lines.insert(0, f"mean return: {self.mean_return:.2f} ({len(self.returns)} episodes)")
        return "\n".join(lines)
